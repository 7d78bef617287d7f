"""Muon for a network's hidden matrices, and AdamW for the rest.

Muon steps along the momentum with all its singular values set to about one. The step is scaled
to the size of a typical Adam step, so that one learning rate serves both.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from fairseq_memfusion.layers.linear import product

# x <- a x + b x^3 + c x^5 takes any singular value in (0, 1] to about 1. As in torch.optim.Muon.
_A, _B, _C = 3.4445, -4.7750, 2.0315
_ITERATIONS = 5
_ADAM_STEP_SIZE = 0.2  # root mean square of a typical Adam step, in learning rates
_CPU_BATCH_ELEMENTS = 2**19  # what stays in the cache through the iterations


def _times(a: Tensor, b: Tensor) -> Tensor:
    return product(a[0], b[0].T)[None] if len(a) == 1 else a @ b


def orthogonalize(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Newton-Schulz iterations, in `dtype`, on [count, rows, columns] with rows <= columns."""
    norms = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    x = matrices.div_(norms.clamp_(min=1e-12)).to(dtype)
    for _ in range(_ITERATIONS):
        if x.is_cpu:
            gram = _times(x, x.mT)
            factor = gram.mul(_B).add_(_times(gram, gram.mT), alpha=_C)
            factor.diagonal(dim1=1, dim2=2).add_(_A)
            x = _times(factor, x)
        else:  # in half the launches
            gram = torch.bmm(x, x.mT)
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C), x, beta=_A)
    return x


def _is_tall(matrix: Tensor) -> bool:
    return matrix.size(0) > matrix.size(1)


def _wide(matrices: list[Tensor]) -> list[Tensor]:
    return [x.T if _is_tall(x) else x for x in matrices]


def _add_steps(params: list[Tensor], steps: Tensor, rate: float) -> None:
    """`steps` has the `_wide` form of each parameter's step."""
    if steps.is_cpu:
        torch._foreach_add_(_wide(params), steps.unbind(), alpha=rate)
        return
    # A GPU adds a whole list in one launch only if the strides of each pair agree.
    turned = steps.mT.contiguous().unbind() if any(map(_is_tall, params)) else ()
    pairs = enumerate(zip(params, steps.unbind(), strict=True))
    fitted = [turned[i] if _is_tall(p) else step for i, (p, step) in pairs]
    torch._foreach_add_(params, fitted, alpha=rate)


def _without_compiler(method: Any) -> Any:
    """torch wraps these methods in a guard that imports its compiler: a second, and 70 MB."""
    return getattr(method, "__wrapped__", method)


class Muon(torch.optim.Optimizer):
    add_param_group = _without_compiler(torch.optim.Optimizer.add_param_group)
    zero_grad = _without_compiler(torch.optim.Optimizer.zero_grad)
    state_dict = _without_compiler(torch.optim.Optimizer.state_dict)
    load_state_dict = _without_compiler(torch.optim.Optimizer.load_state_dict)

    def __init__(
        self,
        matrices: list[Tensor],
        others: list[Tensor],
        lr: float,
        momentum: float = 0.95,
        betas: tuple[float, float] = (0.9, 0.98),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "betas": betas, "eps": eps}
        # "fused" tells load_state_dict to keep Adam's step counts on the parameters' device.
        defaults |= {"weight_decay": weight_decay, "fused": True}
        super().__init__([{"params": matrices}, {"params": others}], defaults)
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        matrices, others = self.param_groups
        self._muon_step(matrices)
        self._adam_step(others)
        return loss

    def _muon_step(self, group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)
        for p in group["params"]:
            if p.grad is not None:
                by_shape[min(p.shape), max(p.shape)].append(p)
        for (rows, columns), same in by_shape.items():
            count = max(1, _CPU_BATCH_ELEMENTS // (rows * columns)) if same[0].is_cpu else len(same)
            for start in range(0, len(same), count):
                self._step_matrices(same[start : start + count], group)

    def _step_matrices(self, params: list[Any], group: dict[str, Any]) -> None:
        for p in params:
            if not self.state[p]:
                self.state[p]["momentum"] = torch.zeros_like(p)
        grads, momenta = [p.grad for p in params], [self.state[p]["momentum"] for p in params]
        torch._foreach_lerp_(momenta, grads, 1 - group["momentum"])
        nesterov = torch.stack(_wide(list(torch._foreach_lerp(grads, momenta, group["momentum"]))))
        steps = orthogonalize(nesterov, self.dtype).to(nesterov.dtype)
        torch._foreach_mul_(params, 1 - group["lr"] * group["weight_decay"])
        rate = group["lr"] * _ADAM_STEP_SIZE * steps.size(2) ** 0.5
        _add_steps(params, steps, -rate)

    def _adam_step(self, group: dict[str, Any]) -> None:
        for decays in (True, False):  # embeddings decay; biases and norms do not
            params = [p for p in group["params"] if p.grad is not None and (p.ndim > 1) == decays]
            for p in params:
                if not self.state[p]:
                    step = torch.zeros((), dtype=torch.float32, device=p.device)
                    mean, square = torch.zeros_like(p), torch.zeros_like(p)
                    self.state[p].update(step=step, exp_avg=mean, exp_avg_sq=square)
            adamw(
                params,
                [p.grad for p in params],
                [self.state[p]["exp_avg"] for p in params],
                [self.state[p]["exp_avg_sq"] for p in params],
                [],
                [self.state[p]["step"] for p in params],
                fused=True,
                amsgrad=False,
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                lr=group["lr"],
                weight_decay=group["weight_decay"] if decays else 0.0,
                eps=group["eps"],
                maximize=False,
            )
