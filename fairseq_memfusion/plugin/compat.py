"""Every change that we make to fairseq's or Python's behaviour, each with its reason."""

import argparse
import sys
from typing import Any

import numpy as np
import torch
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
    _show_input_errors_plainly()
