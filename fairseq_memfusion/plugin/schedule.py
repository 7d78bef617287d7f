"""`--lr-scheduler warmup_hold_decay` and `--lr-scheduler halving`."""

from dataclasses import dataclass, field
from typing import Any

from fairseq.dataclass import FairseqDataclass
from fairseq.optim.lr_scheduler import FairseqLRScheduler, register_lr_scheduler
from omegaconf import II

from fairseq_memfusion.errors import InputError


class ByUpdate(FairseqLRScheduler):
    """A rate that depends on the number of updates alone."""

    def rate(self, updates: int) -> float:
        raise NotImplementedError

    def step(self, epoch: int, val_loss: float | None = None) -> float:
        super().step(epoch, val_loss)
        return self.optimizer.get_lr()

    def step_update(self, num_updates: int) -> float:
        self.optimizer.set_lr(self.rate(num_updates))
        return self.optimizer.get_lr()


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
class WarmupHoldDecay(ByUpdate):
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

    def rate(self, updates: int) -> float:
        share = min((updates + 1) / self.warmup, 1, (self.end - updates) / self.decay)
        return self.peak * max(share, 0)


@dataclass
class HalvingConfig(FairseqDataclass):
    halve_after: float = field(default=5.0, metadata={"help": "epochs at the full rate"})
    halve_every: float = field(default=0.5, metadata={"help": "epochs between halvings"})
    updates_per_epoch: int = field(default=0, metadata={"help": "train.sh works this out"})
    lr: list[float] = II("optimization.lr")


@register_lr_scheduler("halving", dataclass=HalvingConfig)
class Halving(ByUpdate):
    """Stay at --lr, then halve it at --halve-after epochs and every --halve-every from there."""

    def __init__(self, cfg: HalvingConfig, optimizer: Any) -> None:
        super().__init__(cfg, optimizer)
        if cfg.updates_per_epoch <= 0:
            raise InputError("--lr-scheduler halving needs --updates-per-epoch")
        if cfg.halve_every <= 0 or cfg.halve_after < 0:
            raise InputError("--halve-every must be above 0, and --halve-after at least 0")
        # For a time budget to pass through: four halvings, as in the residual-flow recipe.
        self.length = int((cfg.halve_after + 4 * cfg.halve_every) * cfg.updates_per_epoch)
        self.step_update(0)

    def rate(self, updates: int) -> float:
        cfg = self.cfg
        late = updates - cfg.halve_after * cfg.updates_per_epoch
        halvings = max(0, 1 + late // (cfg.halve_every * cfg.updates_per_epoch))
        return cfg.lr[0] * 0.5**halvings
