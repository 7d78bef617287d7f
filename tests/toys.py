"""Small fairseq models and batches, built the way fairseq-train builds them."""

from types import SimpleNamespace

import torch
from fairseq import options
from fairseq.data import Dictionary, LanguagePairDataset
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.tasks.translation import TranslationConfig, TranslationTask

import fairseq_memfusion.plugin  # noqa: F401  (registers the architectures)
from fairseq_memfusion.annotator import as_grids
from fairseq_memfusion.models.presets import ARCHITECTURES

PAD, EOS, FIRST_WORD = 1, 2, 4
SMALL = [
    word
    for side in ("encoder", "decoder")
    for flag, n in (("layers", 2), ("embed-dim", 32), ("ffn-embed-dim", 48), ("attention-heads", 4))
    for word in (f"--{side}-{flag}", str(n))
]
SMALL_RECURRENT = ["--attention-heads", "4", "--attention-dim", "24", "--candidate-rank", "16"] + [
    word
    for side in ("encoder", "decoder")
    for flag, n in (("layers", 2), ("embed-dim", 32))
    for word in (f"--{side}-{flag}", str(n))
]
TAGS, VECTOR_DIM = 6, 12
NORM_BEFORE = ["--encoder-normalize-before", "--decoder-normalize-before"]


def sentences(lengths, words=20, seed=0):
    rng = torch.Generator().manual_seed(seed)
    bodies = (torch.randint(FIRST_WORD, FIRST_WORD + words, (n,), generator=rng) for n in lengths)
    return [torch.cat([body, torch.tensor([EOS])]) for body in bodies]


def dataset(sources, targets, dictionary, **padding):
    sizes = [[len(s) for s in side] for side in (sources, targets)]
    return LanguagePairDataset(
        sources, sizes[0], dictionary, targets, sizes[1], dictionary, **padding
    )


def toy_task(words=20, annotated=False):
    dictionary = Dictionary()
    for index in range(words):
        dictionary.add_symbol(f"w{index}")
    task = TranslationTask(TranslationConfig(train_subset="train"), dictionary, dictionary)
    training = sentences(range(1, 30), words, seed=9)
    task.datasets["train"] = dataset(training, training, dictionary)
    if annotated:
        task.annotator = SimpleNamespace(
            require=lambda needs, arch: None,
            sizes=lambda: (TAGS, VECTOR_DIM),
            identities=lambda needs: {},
        )
    return task


def annotate(source):
    """Made-up tags, trees and vectors, which depend on nothing but each sentence's own tokens."""
    analyses, vectors = [], []
    for row in source:
        tokens = row[row != PAD]
        places = torch.arange(len(tokens))
        words = (places - (places % 4 == 3).long()).masked_fill(tokens == EOS, 0)
        heads = words[(words - 1 - tokens[words] % 2).clamp(min=0)]
        analyses.append(torch.stack([1 + tokens % (TAGS - 1), words, heads], dim=1))
        vectors.append(torch.sin((tokens + places)[:, None] * torch.arange(1, VECTOR_DIM + 1)))
    annotations = {"src_analysis": analyses, "src_vectors": vectors}
    return as_grids(annotations, range(len(source)), source != PAD)


def logits(model, source, previous):
    return model(source, None, previous, **annotate(source))[0]


def batch(task, sources, targets, **padding):
    pairs = dataset(sources, targets, task.source_dictionary, **padding)
    sample = pairs.collater([pairs[index] for index in range(len(pairs))])
    if hasattr(task, "annotator"):
        sample["net_input"] |= annotate(sample["net_input"]["src_tokens"])
    return sample


def ragged_batch(task, **padding):
    return batch(task, sentences([9, 6, 2, 1]), sentences([4, 8, 1, 6], seed=1), **padding)


def parse(arch, *flags):
    is_recurrent = arch in ARCHITECTURES and ARCHITECTURES[arch].family == "recurrent"
    small = SMALL_RECURRENT if is_recurrent else SMALL
    arguments = ["unused", "--arch", arch, *small, "--dropout", "0", *flags]
    return options.parse_args_and_arch(options.get_training_parser(), arguments)


def loss_of(model, sample, **options):
    return model(**sample["net_input"], target=sample["target"], **options)[0]


def configuration(arch, *flags):
    return convert_namespace_to_omegaconf(parse(arch, *flags))


def build(task, arch, *flags, scramble=True):
    """With scramble, no bias is zero, no gain is one, and no fusion is still a plain mean."""
    torch.manual_seed(0)
    model = task.build_model(parse(arch, *flags))
    if scramble:
        for parameter in model.parameters():
            parameter.data.add_(torch.randn_like(parameter), alpha=0.1)
    model(**ragged_batch(task)["net_input"])  # training starts: corpus counts are taken
    return model.eval()
