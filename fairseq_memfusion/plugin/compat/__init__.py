"""Every change that we make to fairseq's or Python's behaviour, each with its reason."""

import argparse
import gc
import sys
import warnings
from typing import Any

import numpy as np
import torch
from fairseq import models

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.plugin.compat import (
    batches,
    binarize,
    checkpoints,
    curves,
    distributed,
    language_models,
    precision,
    training,
    updates,
)
from fairseq_memfusion.plugin.compat.divergence import DivergenceError
from fairseq_memfusion.plugin.model import NetworkModel
from fairseq_memfusion.runs.exits import DIVERGED


def _allow_fairseq_checkpoints() -> None:
    """torch 2.6+ loads only listed types. fairseq saves some settings as a Namespace, and the
    counts of `--eval-bleu` as arrays of numbers."""
    rebuild_array = np.zeros(0).__reduce__()[0]
    numbers = [type(np.dtype(kind)) for kind in (np.int64, np.float64)]
    allowed: list[Any] = [argparse.Namespace, rebuild_array, np.ndarray, np.dtype, *numbers]
    torch.serialization.add_safe_globals(allowed)


def _load_pretrained_only_for_training() -> None:
    """fairseq knows whether a checkpoint is about to fill a model, but does not tell the model.
    Pretrained embeddings would be fetched for nothing, on machines that may not have them."""
    build = models.build_model

    def build_model(cfg: Any, task: Any, from_checkpoint: bool = False) -> Any:
        model = build(cfg, task, from_checkpoint)
        if isinstance(model, NetworkModel) and not from_checkpoint:
            model.load_pretrained()
        return model

    models.build_model = build_model


def _hide_warnings_about_fairseq() -> None:
    """Hydra and torch warn at length about how fairseq calls them, which no user can change."""
    for message in (
        r"hydra\.experimental\.",
        r"\s*The version_base parameter",
        r"\s*The strict flag in the compose API",
        r"\s*'config' is validated against ConfigStore",
        r"In 'config': Usage of deprecated keyword",
        r"'pin_memory' argument is set as true",
        r"`torch\.cuda\.amp\.",
        r"`broadcast_buffers` is deprecated",
    ):
        warnings.filterwarnings("ignore", message)


def _show_input_errors_plainly() -> None:
    """fairseq's commands end every error in a traceback. Bad input deserves one line."""
    previous = sys.excepthook

    def show(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        if isinstance(error, InputError):
            print(f"error: {error}", file=sys.stderr)
        else:
            previous(kind, error, traceback)
        if isinstance(error, DivergenceError):
            sys.exit(DIVERGED)

    sys.excepthook = show


def apply_patches() -> None:
    _allow_fairseq_checkpoints()
    for topic in (
        precision,
        updates,
        batches,
        binarize,
        checkpoints,
        curves,
        distributed,
        language_models,
        training,
    ):
        topic.apply_patches()
    _load_pretrained_only_for_training()
    _hide_warnings_about_fairseq()
    _show_input_errors_plainly()
    gc.freeze()  # or every full collection, and the exit, walks all that fairseq imported
