"""fairseq's label-smoothed cross entropy, without ever holding all the logits."""

from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import (
    LabelSmoothedCrossEntropyCriterion,
    LabelSmoothedCrossEntropyCriterionConfig,
)
from torch import Tensor

from fairseq_memfusion.errors import InputError


@dataclass
class MemfusionCriterionConfig(LabelSmoothedCrossEntropyCriterionConfig):
    cpu_bf16: bool = field(
        default=False,
        metadata={"help": "on a CPU, train with bfloat16 matrix products and float32 weights"},
    )
    r_drop: float = field(
        default=0.0,
        metadata={"help": "R-Drop's alpha: pass each batch twice, and make the passes agree"},
    )


@register_criterion("memfusion_cross_entropy", dataclass=MemfusionCriterionConfig)
class MemfusionCriterion(LabelSmoothedCrossEntropyCriterion):
    def __init__(self, cfg: MemfusionCriterionConfig, task: Any) -> None:
        super().__init__(
            task, cfg.sentence_avg, cfg.label_smoothing, cfg.ignore_prefix_size, cfg.report_accuracy
        )
        self.cpu_bf16, self.r_drop = cfg.cpu_bf16, cfg.r_drop
        if not self.r_drop >= 0:
            raise InputError("--r-drop must be at least 0")

    def is_fused(self, model: Any) -> bool:
        """Whether the model works out the loss, and gives no logits."""
        return hasattr(model, "network") and not self.report_accuracy

    def forward(
        self, model: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        with torch.autocast("cpu", torch.bfloat16, enabled=self.cpu_bf16 and model.training):
            if not (reduce and self.is_fused(model)):
                if self.r_drop and model.training:
                    raise InputError("--r-drop takes our architectures, and no --report-accuracy")
                return super().forward(model, sample, reduce)  # these need the logits
            target = sample["target"]
            if self.ignore_prefix_size:
                target = target.clone()
                target[:, : self.ignore_prefix_size] = self.padding_idx
            loss, nll_loss = model(
                **sample["net_input"],
                target=target,
                label_smoothing=self.eps,
                r_drop=self.r_drop,
                weights=sample.get("weights"),
            )
        sample_size = len(target) if self.sentence_avg else sample["ntokens"]
        logged = {
            "loss": loss.detach(),
            "nll_loss": nll_loss,
            "ntokens": sample["ntokens"],
            "nsentences": len(target),
            "sample_size": sample_size,
        }
        return loss, sample_size, logged
