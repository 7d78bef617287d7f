"""Patches for training fairseq's own language model."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from fairseq.data import TokenBlockDataset
from fairseq.models.transformer_lm import TransformerLanguageModel

from fairseq_memfusion.plugin.compat.wrapping import around
from fairseq_memfusion.plugin.model import MATRIX_GROUP


def _read_a_sentence_a_sample() -> None:
    """`--sample-break-mode eos` asks for np.compat.long, which NumPy no longer has."""

    @around(TokenBlockDataset, "__init__")
    def _(init: Any, *args: Any, **kwargs: Any) -> None:
        lent = SimpleNamespace(long=int)
        vars(np).setdefault("compat", lent)
        try:
            init(*args, **kwargs)
        finally:
            if vars(np)["compat"] is lent:
                del vars(np)["compat"]


def _mark_hidden_matrices() -> None:
    """An optimizer is given only a list of weights, and Muon must know which are its own."""

    @around(TransformerLanguageModel, "__init__")
    def _(init: Any, model: Any, decoder: Any) -> None:
        init(model, decoder)
        for weight in decoder.layers.parameters():
            if weight.ndim == 2:
                vars(weight)["param_group"] = MATRIX_GROUP


def apply_patches() -> None:
    _read_a_sentence_a_sample()
    _mark_hidden_matrices()
