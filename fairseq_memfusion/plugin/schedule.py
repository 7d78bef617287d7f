"""`--lr-scheduler warmup_hold_decay`."""

from dataclasses import dataclass, field
from typing import Any

from fairseq.dataclass import FairseqDataclass
from fairseq.optim.lr_scheduler import FairseqLRScheduler, register_lr_scheduler
from omegaconf import II

from fairseq_memfusion.errors import InputError


@dataclass
class WarmupHoldDecayConfig(FairseqDataclass):
    warmup_updates: int = field(
        default=100, metadata={"help": "updates of linear warm-up, at most a quarter of the run"}
    )
    decay_share: float = field(
        default=0.5, metadata={"help": "share of the run over which the rate falls to zero"}
    )
    max_update: int = II("optimization.max_update")
    lr: list[float] = II("optimization.lr")


@register_lr_scheduler("warmup_hold_decay", dataclass=WarmupHoldDecayConfig)
class WarmupHoldDecay(FairseqLRScheduler):
    """Rise in a line to --lr, stay there, then fall in a line to zero at --max-update."""

    def __init__(self, cfg: WarmupHoldDecayConfig, optimizer: Any) -> None:
        super().__init__(cfg, optimizer)
        if cfg.max_update <= 0:
            raise InputError("--lr-scheduler warmup_hold_decay needs --max-update")
        if not 0 <= cfg.decay_share <= 1:
            raise InputError(f"--decay-share is {cfg.decay_share}, and must be from 0 to 1")
        self.peak, self.end = cfg.lr[0], cfg.max_update
        self.warmup = max(1, min(cfg.warmup_updates, self.end // 4))
        self.decay = max(1, cfg.decay_share * self.end)
        self.step_update(0)

    def step(self, epoch: int, val_loss: float | None = None) -> float:
        super().step(epoch, val_loss)
        return self.optimizer.get_lr()

    def step_update(self, num_updates: int) -> float:
        share = min((num_updates + 1) / self.warmup, 1, (self.end - num_updates) / self.decay)
        self.optimizer.set_lr(self.peak * max(share, 0))
        return self.optimizer.get_lr()
