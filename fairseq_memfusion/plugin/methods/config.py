"""The flags of the prior-knowledge methods."""

from dataclasses import dataclass, field
from typing import Any

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.models.config import flag
from fairseq_memfusion.plugin.methods.word_vectors import check_word_vectors
from fairseq_memfusion.plugin.task_config import MemfusionTranslationConfig
from fairseq_memfusion.runs.request import LAST_CHECKPOINT

_CHOICES = {"mask_heads_by": ("random", "importance"), "tagging": ("none", "encoder", "all")}
_RANGES = {
    "mask_heads": (0, 0.9),
    "made_up_ratio": (0.01, 100),
    "tagging_first": (0, 10**9),
    "tagging_every": (2, 10**9),
    "document_tokens": (16, 1024),
}
FIXED_FOR_A_RUN = ("tagging", "document_tokens")


def _option(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass
class MethodsConfig(MemfusionTranslationConfig):
    mask_heads: float = _option(0.0, "the share of attention heads that each update does without")
    mask_heads_by: str = _option("random", "random, or importance: the most important go")
    made_up_ratio: float = _option(0.0, "made-up pairs for each real one; default: as in DATA")
    no_pair_weights: bool = _option(False, "give every pair the same weight")
    tagging: str = _option("none", "also learn to tag the source, sharing the encoder, or all")
    tagging_first: int = _option(200, "updates of tagging alone at the start")
    tagging_every: int = _option(5, "after those, one update in this many is of tagging")
    word_vectors: str = _option("", "start the embeddings from cbow, weighted-cbow or a text file")
    document_tokens: int = _option(0, "also train on runs of a document of up to this many tokens")
    rerank_with: str = _option("", "a checkpoint whose scores count as much as the model's own")


def method_options(settings: Any) -> dict[str, Any]:
    """Those of them that some parsed flags hold."""
    own = MethodsConfig.__annotations__
    return {name: getattr(settings, name) for name in own if hasattr(settings, name)}


def require_valid(cfg: MethodsConfig) -> None:
    for name, choices in _CHOICES.items():
        if (value := getattr(cfg, name)) not in choices:
            raise InputError(f"{flag(name)} is {value!r}, and must be one of {', '.join(choices)}")
    for name, (least, most) in _RANGES.items():
        value = getattr(cfg, name)
        if value != getattr(MethodsConfig, name) and not least <= value <= most:
            raise InputError(f"{flag(name)} is {value}, and must be from {least} to {most:,}")
    if cfg.mask_heads_by != MethodsConfig.mask_heads_by and not cfg.mask_heads:
        raise InputError("--mask-heads-by needs --mask-heads, such as 0.125")
    if cfg.word_vectors and cfg.parent:
        raise InputError("the parent brings its own embeddings: leave out --word-vectors")


def require_use(args: Any) -> None:
    """Of a new run's flags: that none of the others undoes a method, or is undone by it."""
    if vectors := getattr(args, "word_vectors", ""):
        restores = args.finetune_from_model or args.restore_file != LAST_CHECKPOINT
        if restores or getattr(args, "target_bert", ""):
            raise InputError(
                "--finetune-from-model, --restore-file and --target-bert bring their own "
                "embeddings: leave out --word-vectors"
            )
        check_word_vectors(vectors)
    if getattr(args, "tagging", "none") != "none" and args.tagging_first >= args.max_update:
        raise InputError(
            f"all {args.max_update:,} updates would be of tagging: lower --tagging-first"
        )
