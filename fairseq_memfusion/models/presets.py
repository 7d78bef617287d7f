"""Every `--arch`: a family of networks, and the settings that differ from its defaults."""

from dataclasses import dataclass
from typing import Any

MEMORY_FUSION = "Chen, Liu and Zhang (2023)"
PRIOR_KNOWLEDGE = "Zhang (2022)"

PAPERS = {
    MEMORY_FUSION: "Neural Machine Translation of Electrical Engineering with Fusion of Memory "
    "Information",
    PRIOR_KNOWLEDGE: "Deep Learning Classification Model for English Translation Styles "
    "Introducing Attention Mechanism",
}


@dataclass(frozen=True)
class Preset:
    family: str
    summary: str
    paper: str
    settings: dict[str, Any]


def _transformer(summary: str, paper: str = MEMORY_FUSION, **settings: Any) -> Preset:
    return Preset("transformer", summary, paper, settings)


ARCHITECTURES = {
    "transformer_baseline": _transformer("the plain Transformer"),
    "transformer_memgru_cat": _transformer("GRU memory, concatenated", memory="gru", fusion="cat"),
    "transformer_memgru_gate": _transformer("GRU memory, gated", memory="gru", fusion="gate"),
    "transformer_memgru_mean": _transformer("GRU memory, averaged", memory="gru", fusion="mean"),
    "transformer_memgru_attn": _transformer("GRU memory, attended to", memory="gru", fusion="attn"),
    "transformer_vector_fusion": _transformer("memory of all encoder layers", memory="layers"),
    "transformer_key_fusion": _transformer("memory of the key words", memory="keywords"),
    "transformer_layerfuse_mean": _transformer(
        "mean of each stack's layers", PRIOR_KNOWLEDGE, layer_fusion="mean"
    ),
    "transformer_layerfuse_linear": _transformer(
        "linear map of each stack's layers", PRIOR_KNOWLEDGE, layer_fusion="linear"
    ),
    "transformer_layerfuse_gate": _transformer(
        "gated sum of each stack's layers", PRIOR_KNOWLEDGE, layer_fusion="gate"
    ),
}
