"""Patches for training in half precision."""

from typing import Any

from fairseq.optim import FP16Optimizer


def _keep_matrices_under_fp16() -> None:
    """fairseq's fp16 wrapper flattens all parameters into one vector. Muon needs their shapes."""
    build = FP16Optimizer.build_optimizer.__func__

    def build_optimizer(cls: type, cfg: Any, params: Any, **kwargs: Any) -> Any:
        if cfg.optimizer._name == "muon":
            cfg.common.fp16_no_flatten_grads = True
        return build(cls, cfg, params, **kwargs)

    FP16Optimizer.build_optimizer = classmethod(build_optimizer)


def apply_patches() -> None:
    _keep_matrices_under_fp16()
