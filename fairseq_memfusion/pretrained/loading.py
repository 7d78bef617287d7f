"""Load a model's parts through transformers: silently, safely, and with one-line errors."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from fairseq_memfusion.errors import InputError

# These need packages of their own, only to cut with jieba first, which tokens.py does.
_JIEBA_FIRST = ("RoFormer", "WoBert")


def load_config(name: str) -> Any:
    with _loading(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if config.is_encoder_decoder or not hasattr(config, "hidden_size"):
            raise ValueError(f"a {config.model_type} model is not a BERT-like encoder")
    return config


def load_tokenizer(name: str, config: Any) -> Any:
    with _loading(name) as transformers:
        settings = transformers.models.auto.tokenization_auto.get_tokenizer_config(name)
        kind = settings.get("tokenizer_class") or getattr(config, "tokenizer_class", None)
        plain = (kind or type(config).__name__).startswith(_JIEBA_FIRST)
        loader = transformers.BertTokenizerFast if plain else transformers.AutoTokenizer
        tokenizer = loader.from_pretrained(name, trust_remote_code=False)
        if not tokenizer.is_fast:
            raise ValueError("its tokenizer does not give the positions of its tokens")
        if None in (tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.unk_token_id):
            raise ValueError("its tokenizer lacks BERT's [CLS], [SEP] or [UNK]")
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # made up when the files are absent
            raise ValueError("its vocabulary is missing")
        if len(tokenizer) > config.vocab_size:
            raise ValueError(f"it has {len(tokenizer)} tokens but {config.vocab_size} embeddings")
    return tokenizer


def load_encoder(name: str) -> Any:
    """Frozen, in float32 and with no pooler. transformers reads .bin files as weights only."""
    with _loading(name) as transformers:
        model, report = transformers.AutoModel.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True
        )
        missing = sorted(key for key in report["missing_keys"] if not key.startswith("pooler."))
        if missing:
            raise ValueError(f"{len(missing)} of its weights are missing, such as {missing[0]}")
    if hasattr(model, "pooler"):
        model.pooler = None  # unused, and random in a checkpoint that lacks it
    return model.float().eval().requires_grad_(False)


def save_parts(folder: Path, *parts: Any) -> None:
    with _loading(str(folder)):
        for part in parts:
            part.save_pretrained(folder)


@contextmanager
def _loading(name: str) -> Iterator[Any]:
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        # Every logger, since the HTTP client too reports each request under fairseq's settings.
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)
        try:
            import transformers
        except ImportError as error:
            raise InputError(
                f"a BERT needs transformers: pip install 'fairseq_memfusion[bert]' ({error})"
            ) from None
        if transformers.logging.is_progress_bar_enabled():
            stack.callback(transformers.logging.enable_progress_bar)
            transformers.logging.disable_progress_bar()
        # Or loading a .bin file would ask the hub, from a thread, to convert the repository.
        os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
        try:
            yield transformers
        except Exception as error:  # each library underneath has its own kinds
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            raise InputError(
                f"{name}: not a folder or Hugging Face name from which a BERT loads ({reason})"
            ) from None
