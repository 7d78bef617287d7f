"""Training recipes: fairseq-train flags by name, and what is chosen from the corpus."""

import math
from dataclasses import dataclass, field

from fairseq_memfusion.models import presets
from fairseq_memfusion.runs.flags import Flags

# Validation and evaluate.sh search alike. The limit only stops a model that repeats itself.
SEARCH = {"beam": 5, "max_len_a": 2.0, "max_len_b": 20}


@dataclass(frozen=True)
class Recipe:
    """Whatever is None is chosen from the corpus."""

    summary: str
    paper: str | None
    flags: Flags
    flags_by_size: dict[str, Flags] = field(default_factory=dict)
    size: str | None = None
    sentences_per_update: int | None = None
    updates: int | None = None
    epochs: int | None = None
    updates_per_validation: int | None = None
    shares_embeddings: bool = False
    beam: int | None = None


_OUR_FLAGS: Flags = {
    "--optimizer": "muon",
    "--lr-scheduler": "warmup_hold_decay",
    "--weight-decay": 0.1,
    "--clip-norm": 1.0,
    "--dropout": 0.2,
    "--label-smoothing": 0.1,
}

RECIPES = {
    "default": Recipe(
        "the Transformers' default: Muon, norm before, shared embeddings",
        paper=None,
        flags={
            **_OUR_FLAGS,
            "--share-decoder-input-output-embed": True,
            "--encoder-normalize-before": True,
            "--decoder-normalize-before": True,
        },
        flags_by_size={"tiny": {"--lr": 0.005}, "small": {"--lr": 0.003}, "base": {"--lr": 0.0015}},
        shares_embeddings=True,
    ),
    "recurrent": Recipe(
        "the recurrent models' default: Muon, separate embeddings",
        paper=None,
        flags=_OUR_FLAGS,
        flags_by_size={"tiny": {"--lr": 0.01}, "small": {"--lr": 0.005}, "base": {"--lr": 0.003}},
    ),
    "memory-fusion": Recipe(
        "Adam, 64 sentences an update, 25,000 updates",
        paper=presets.MEMORY_FUSION,
        flags={
            "--optimizer": "adam",
            "--dropout": 0.1,
            "--no-copy": True,
            # The paper gives none of the rest. These are usual for a Transformer.
            "--adam-betas": "(0.9, 0.98)",
            "--lr": 0.0005,
            "--lr-scheduler": "inverse_sqrt",
            "--warmup-updates": 4000,
            "--label-smoothing": 0.1,
        },
        size="base",
        sentences_per_update=64,
        updates=25_000,
        updates_per_validation=1000,
    ),
    "residual-flow": Recipe(
        "SGD, 128 sentences an update, halved every half epoch after 5 of 7",
        paper=presets.RESIDUAL_FLOW,
        flags={
            "--optimizer": "sgd",
            "--lr": 0.7,
            "--lr-scheduler": "halving",
            "--sentence-avg": True,
            "--clip-norm": 5.0,
            "--uniform-init": 0.08,
            "--dropout": 0.0,
            "--no-copy": True,
        },
        size="base",
        sentences_per_update=128,
        epochs=7,
        beam=1,
    ),
    "n-seq2seq": Recipe(
        "Adam at 0.002, up to 50 epochs, early stopping",
        paper=presets.N_SEQ2SEQ,
        flags={
            "--lr": 0.002,
            "--no-copy": True,
            # The paper gives none of the rest.
            "--optimizer": "adam",
            "--clip-norm": 1.0,
            "--dropout": 0.2,
            "--patience": 5,
            "--keep-last-epochs": 2,
        },
        size="base",
        sentences_per_update=64,
        epochs=50,
    ),
}


def recipe_name(wanted: str | None, arch: str) -> str:
    """Each family has its own default."""
    if wanted in (None, "default") and presets.ARCHITECTURES[arch].family == "recurrent":
        return "recurrent"
    return wanted or "default"


def fine_tuning_rate(usual: object) -> float:
    """At the full rate, a model loses much of what its parent knew."""
    return round(0.4 * float(str(usual)), 6)


def choose_size(pairs: int, gpus: int) -> str:
    if not gpus or pairs < 50_000:
        return "tiny"
    return "small" if pairs < 500_000 else "base"


def choose_tokens_per_update(target_tokens: int) -> int:
    """The power of two nearest to 1/150 of the corpus, from 1,024 to 16,384."""
    return 2 ** min(max(round(math.log2(target_tokens / 150)), 10), 14)


def choose_epochs(pairs: int) -> int:
    """25 for 20,000 pairs: more for fewer and fewer for more, from 10 to 100."""
    return min(max(round(25 * math.sqrt(20_000 / pairs)), 10), 100)
