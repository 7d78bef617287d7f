"""A tiny BERT with random weights, which tests can load with no network."""

import string
from pathlib import Path

import torch

from fairseq_memfusion.text import sample_terms

DIM, POSITIONS = 16, 32


def write_tiny_bert(folder, words=(), seed=0) -> Path:
    """It knows ASCII and the sample's characters. Whole Chinese `words` make it a WoBERT."""
    import transformers

    sample = "".join(sorted(set(repr(sample_terms.PATTERNS).lower())))
    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *string.punctuation]
    tokens += [*sample.replace(" ", ""), *(f"##{c}" for c in letters + "ω"), "the", *words]
    tokens = list(dict.fromkeys(tokens))
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=DIM,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=2 * DIM,
        max_position_embeddings=POSITIONS,
        initializer_range=0.3,  # large enough for a token's context to matter
    )
    folder = Path(folder)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        transformers.BertModel(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("".join(f"{token}\n" for token in tokens), encoding="utf-8")
    return folder
