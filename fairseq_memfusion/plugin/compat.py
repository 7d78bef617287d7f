"""Every change that we make to fairseq's or Python's behaviour, each with its reason."""

import argparse
import sys
import warnings
from typing import Any

import numpy as np
import torch
from fairseq.data import data_utils
from fairseq.optim import FP16Optimizer

from fairseq_memfusion.errors import InputError


def _allow_fairseq_checkpoints() -> None:
    """torch 2.6+ loads only listed types. fairseq saves some settings as a Namespace, and the
    counts of `--eval-bleu` as arrays of numbers."""
    rebuild_array = np.zeros(0).__reduce__()[0]
    numbers = [type(np.dtype(kind)) for kind in (np.int64, np.float64)]
    allowed: list[Any] = [argparse.Namespace, rebuild_array, np.ndarray, np.dtype, *numbers]
    torch.serialization.add_safe_globals(allowed)


def _keep_matrices_under_fp16() -> None:
    """fairseq's fp16 wrapper flattens all parameters into one vector. Muon needs their shapes."""
    build = FP16Optimizer.build_optimizer.__func__

    def build_optimizer(cls: type, cfg: Any, params: Any, **kwargs: Any) -> Any:
        if cfg.optimizer._name == "muon":
            cfg.common.fp16_no_flatten_grads = True
        return build(cls, cfg, params, **kwargs)

    FP16Optimizer.build_optimizer = classmethod(build_optimizer)


def _keep_the_last_batch() -> None:
    """fairseq's 2024 code drops the last batch unless its size is a multiple of
    --required-batch-size-multiple. The longest sentences go untrained and unscored, unnoticed."""
    batch_by_size = data_utils.batch_by_size

    def with_last_batch(indices: Any, *args: Any, **kwargs: Any) -> list[Any]:
        if not isinstance(indices, np.ndarray):
            indices = np.fromiter(indices, dtype=np.int64)
        batches = batch_by_size(indices, *args, **kwargs)
        rest = indices[sum(map(len, batches)) :]
        return [*batches, rest] if len(rest) else batches

    data_utils.batch_by_size = with_last_batch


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

    sys.excepthook = show


def apply_patches() -> None:
    _allow_fairseq_checkpoints()
    _keep_matrices_under_fp16()
    _keep_the_last_batch()
    _hide_warnings_about_fairseq()
    _show_input_errors_plainly()
