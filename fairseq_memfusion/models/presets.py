"""Every `--arch`: a family of networks, and the settings that differ from its defaults."""

from dataclasses import dataclass, field
from typing import Any

MEMORY_FUSION = "Chen, Liu and Zhang (2023)"
RESIDUAL_FLOW = "Mohamed, Abdou and Elsayed (2022)"
TWO_WAY_GRU = "Liang and Du (2022)"
N_SEQ2SEQ = "Lan, Li, Meng, Zheng and Tang (2025)"
PRIOR_KNOWLEDGE = "Zhang (2022)"

PAPERS = {
    MEMORY_FUSION: "Neural Machine Translation of Electrical Engineering with Fusion of Memory "
    "Information",
    RESIDUAL_FLOW: "Residual Information Flow for Neural Machine Translation",
    TWO_WAY_GRU: "Two-Way Neural Network Chinese-English Machine Translation Model Fused with "
    "Attention Mechanism",
    N_SEQ2SEQ: "An Experimental Study on Improved Sequence-to-Sequence Model in Machine "
    "Translation",
    PRIOR_KNOWLEDGE: "Deep Learning Classification Model for English Translation Styles "
    "Introducing Attention Mechanism",
}


@dataclass(frozen=True)
class Preset:
    family: str
    summary: str
    paper: str
    settings: dict[str, Any]
    sizes: dict[str, dict[str, Any]] = field(default_factory=dict)  # that differ from the family's


def recurrent_size(layers: int, dim: int) -> dict[str, Any]:
    stack = {"layers": layers, "embed_dim": dim}
    return {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in stack.items()}


def _transformer(summary: str, paper: str = MEMORY_FUSION, **settings: Any) -> Preset:
    return Preset("transformer", summary, paper, settings)


def _sutskever(summary: str, **settings: Any) -> Preset:
    base = {"base": recurrent_size(1, 1000)}
    return Preset("recurrent", summary, RESIDUAL_FLOW, {"reverse_source": True, **settings}, base)


_CELLS: dict[str, tuple[str, dict[str, Any]]] = {
    "rnn": ("plain RNN", {"cell": "rnn"}),
    "lstm": ("LSTM", {"cell": "lstm"}),
    "gru": ("GRU", {"cell": "gru"}),
    "bigru": ("two-way GRU", {"cell": "gru", "encoder_bidirectional": True}),
}


def _recurrent(cell: str, summary: str, paper: str = TWO_WAY_GRU, **settings: Any) -> Preset:
    name, cell_settings = _CELLS[cell]
    return Preset("recurrent", f"{name}, {summary}", paper, cell_settings | settings)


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
    "lstm_sutskever": _sutskever("LSTM over the reversed source"),
    "lstm_residual_sutskever": _sutskever("the same, with a residual", residual_embedding=True),
    **{f"{c}_seq2seq": _recurrent(c, "one fixed vector", context="fixed") for c in _CELLS},
    **{f"{c}_attention": _recurrent(c, "attention", context="additive") for c in _CELLS},
    "bigru_multichannel": _recurrent(
        "bigru", "external memory", context="additive", multichannel=True
    ),
    "bigru_pos": _recurrent("bigru", "parts of speech", context="additive", tag_dim=64),
    "bigru_syntax": _recurrent("bigru", "syntax distance", PRIOR_KNOWLEDGE, context="syntax"),
    "nseq2seq": Preset(
        "recurrent",
        "LSTM, pruning, candidate box",
        N_SEQ2SEQ,
        {"relative_positions": True, "pruning_attention": True, "candidate_box": True},
        {"base": recurrent_size(2, 768)},
    ),
}
