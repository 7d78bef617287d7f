"""Patches for the float32 weights that fairseq keeps behind a half-precision model."""

from typing import Any

import torch
from fairseq.optim import FP16Optimizer
from torch import Tensor, nn

_SCALER_COUNTS = ("_iter", "_last_overflow_iter", "_last_rescale_iter", "_overflows_since_rescale")


def _masters(optimizer: Any) -> list[Tensor]:
    """The float32 twin of each parameter, flattened or not."""
    if not optimizer.has_flat_params:
        return [p.data for p in optimizer.fp32_params]
    (flat,) = optimizer.fp32_params.values()
    parts = flat.data.split([p.numel() for p in optimizer.fp16_params])
    return [part.view_as(p) for part, p in zip(parts, optimizer.fp16_params, strict=True)]


def _flatten_on_a_cpu() -> None:
    """fairseq files the flattened weights under the current GPU, and fails where there is none."""
    build = FP16Optimizer.build_fp32_params.__func__

    def build_fp32_params(cls: type, args: Any, params: list[Tensor], flatten: bool = True) -> Any:
        if not (flatten and params[0].device.type == "cpu"):
            return build(cls, args, params, flatten)
        flat = nn.Parameter(torch.cat([p.detach().flatten() for p in params]).float())
        flat.grad = torch.zeros_like(flat)
        return {flat.device.index: flat}

    FP16Optimizer.build_fp32_params = classmethod(build_fp32_params)


def _save_them() -> None:
    """fairseq saves neither the float32 weights nor the loss scaler's counts. So each restart
    rounds away the small updates so far, and begins the wait for a higher scale again."""
    save, load = FP16Optimizer.state_dict, FP16Optimizer.load_state_dict

    def state_dict(self: Any) -> dict[str, Any]:
        state = save(self) | {"master_weights": _masters(self)}
        if self.scaler is not None:
            state["scaler_counts"] = {name: getattr(self.scaler, name) for name in _SCALER_COUNTS}
        return state

    def load_state_dict(self: Any, state: dict[str, Any], optimizer_overrides: Any = None) -> None:
        state = dict(state)
        masters, counts = state.pop("master_weights", None), state.pop("scaler_counts", {})
        load(self, state, optimizer_overrides)
        if self.scaler is not None:
            vars(self.scaler).update(counts)
        if masters is None:
            return
        for half, master, saved in zip(self.fp16_params, _masters(self), masters, strict=True):
            saved = saved.to(master.device)
            # The model's weights win where they were edited since, as by averaging checkpoints.
            master.copy_(torch.where(saved.to(half.dtype) == half, saved, master))

    FP16Optimizer.state_dict, FP16Optimizer.load_state_dict = state_dict, load_state_dict


def _move_them_together() -> None:
    """Unless they are flattened, fairseq copies each gradient, zeroes it and copies each weight
    back by itself. On a GPU that is three kernel launches for every parameter."""
    to_float, to_half = (
        FP16Optimizer._sync_fp16_grads_to_fp32,
        FP16Optimizer._sync_fp32_params_to_fp16,
    )
    zero = FP16Optimizer.zero_grad

    def are_separate(self: Any) -> bool:
        return isinstance(self.fp32_params, list)

    def sync_gradients(self: Any) -> None:
        if self._needs_sync and are_separate(self):
            halves, fulls = [p.grad for p in self.fp16_params], [p.grad for p in self.fp32_params]
            if all(grad is not None for grad in halves + fulls):
                torch._foreach_copy_(fulls, halves)
                self._needs_sync = False
        to_float(self)

    @torch.no_grad()
    def sync_weights(self: Any) -> None:
        if are_separate(self) and all(p.requires_grad for p in self.fp16_params):
            torch._foreach_copy_(self.fp16_params, self.fp32_params)
        else:
            to_half(self)

    def zero_grad(self: Any) -> None:
        masters = self.fp32_params
        if are_separate(self):
            torch._foreach_zero_([p.grad for p in masters if p.grad is not None])
            self.fp32_params = []  # fairseq does all the rest
        try:
            zero(self)
        finally:
            self.fp32_params = masters

    FP16Optimizer._sync_fp16_grads_to_fp32 = sync_gradients
    FP16Optimizer._sync_fp32_params_to_fp16 = sync_weights
    FP16Optimizer.zero_grad = zero_grad


def apply_patches() -> None:
    _flatten_on_a_cpu()
    _save_them()
    _move_them_together()
