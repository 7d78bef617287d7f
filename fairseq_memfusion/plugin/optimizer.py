"""`--optimizer muon`."""

from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.dataclass.utils import eval_str_list
from fairseq.optim import FairseqOptimizer, register_optimizer
from omegaconf import II
from torch import Tensor

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.layers.cpu import has_native_bfloat16
from fairseq_memfusion.layers.muon import Muon
from fairseq_memfusion.plugin.model import MATRIX_GROUP


@dataclass
class MuonConfig(FairseqDataclass):
    momentum: float = field(default=0.95, metadata={"help": "Muon's momentum"})
    adam_betas: Any = field(default=(0.9, 0.98), metadata={"help": "betas of the Adam part"})
    adam_eps: float = field(default=1e-8, metadata={"help": "epsilon of the Adam part"})
    weight_decay: float = field(default=0.0, metadata={"help": "decoupled decay of all matrices"})
    lr: list[float] = II("optimization.lr")


def _iteration_dtype(matrix: Tensor) -> torch.dtype:
    if matrix.is_cuda:
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = has_native_bfloat16()
    return torch.bfloat16 if native else torch.float32


@register_optimizer("muon", dataclass=MuonConfig)
class FairseqMuon(FairseqOptimizer):
    def __init__(self, cfg: MuonConfig, params: list[Tensor]) -> None:
        super().__init__(cfg)
        matrices = [p for p in params if getattr(p, "param_group", None) == MATRIX_GROUP]
        others = [p for p in params if getattr(p, "param_group", None) != MATRIX_GROUP]
        if not matrices:
            raise InputError("--optimizer muon needs an architecture from `memfusion list`")
        dtype = _iteration_dtype(matrices[0])
        self._optimizer = Muon(matrices, others, dtype=dtype, **self.optimizer_config)

    @property
    def optimizer_config(self) -> dict[str, Any]:
        return {
            "lr": self.cfg.lr[0],
            "momentum": self.cfg.momentum,
            "betas": tuple(eval_str_list(self.cfg.adam_betas)),
            "eps": self.cfg.adam_eps,
            "weight_decay": self.cfg.weight_decay,
        }

    @torch.no_grad()
    def clip_grad_norm(self, max_norm: float, aggregate_norm_fn: Any = None) -> Tensor:
        """Without Apex, fairseq launches a kernel for the norm of each gradient."""
        grads = [p.grad for p in self.params if p.grad is not None]
        if not grads or aggregate_norm_fn is not None:
            return super().clip_grad_norm(max_norm, aggregate_norm_fn)
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads)))
        if max_norm > 0:
            torch._foreach_mul_(grads, (max_norm / (norm + 1e-6)).clamp_(max=1))
        return norm

    def load_state_dict(self, state_dict: Any, optimizer_overrides: Any = None) -> None:
        """The flags of a resumed run win over the saved ones. The schedule sets the rate."""
        super().load_state_dict(state_dict, self.optimizer_config | (optimizer_overrides or {}))
