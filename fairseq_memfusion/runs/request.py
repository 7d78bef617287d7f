"""What the user asked of train.sh, and how it combines with what the run folder holds."""

from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.runs.flags import names
from fairseq_memfusion.runs.recipes import RECIPES, recipe_name
from fairseq_memfusion.runs.record import RECORD_FILE, RunRecord

DEFAULT_ARCH = "transformer_memgru_cat"
LAST_CHECKPOINT, BEST_CHECKPOINT = "checkpoint_last.pt", "checkpoint_best.pt"
# These say how a run begins. Obeyed on resuming, they would begin it again.
STARTING_FLAGS = {
    *("--target-bert", "--parent", "--word-vectors"),
    *("--finetune-from-model", "--restore-file", "--continue-once"),
    *("--reset-optimizer", "--reset-lr-scheduler", "--reset-meters", "--reset-dataloader"),
}


def best_checkpoint(run: Path) -> Path:
    best, last = run / BEST_CHECKPOINT, run / LAST_CHECKPOINT
    if not best.exists() and last.exists():
        print(f"{run} has no best checkpoint, so its last is used")
        return last
    return best


@dataclass(frozen=True)
class Request:
    """None is "not given"."""

    data: Path
    run: Path
    arch: str | None = None
    size: str | None = None
    recipe: str | None = None
    tokens_per_update: int | None = None
    fp32: bool = False
    world_size: int | None = None  # also among the flags
    parent: Path | None = None  # and so is this
    flags: tuple[str, ...] = ()

    @property
    def resumes(self) -> bool:
        return (self.run / LAST_CHECKPOINT).exists()

    def record(self) -> RunRecord:
        if self.resumes:
            return self._stored_record()
        if found := next(self.run.glob("checkpoint*.pt"), None):
            raise InputError(
                f"{self.run} has {found.name} but no {LAST_CHECKPOINT}: copy a checkpoint to that "
                "name to go on from it, or give another run folder"
            )
        if self == Request(self.data, self.run) and (self.run / RECORD_FILE).exists():
            return self._stored_record()  # it was stopped before its first checkpoint
        arch = self.arch or DEFAULT_ARCH
        recipe = recipe_name(self.recipe, arch)
        return RunRecord(
            data=str(self.data.resolve()),
            arch=arch,
            size=self.size or RECIPES[recipe].size or "",
            recipe=recipe,
            recipe_flags=dict(RECIPES[recipe].flags),
            user_flags=list(self.flags),
            tokens_per_update=self.tokens_per_update,
            fp32=self.fp32,
        )

    def refuse_change(self, name: str, stored: object, wanted: object) -> NoReturn:
        raise InputError(
            f"{self.run} was started with --{name.replace('_', '-')} {stored}, and cannot "
            f"go on with {wanted}: give another run folder"
        )

    def _stored_record(self) -> RunRecord:
        record = RunRecord.load(self.run)
        asked = vars(self) | {"recipe": self.recipe and recipe_name(self.recipe, record.arch)}
        for name in ("arch", "size", "recipe", "tokens_per_update"):
            if asked[name] not in (None, stored := getattr(record, name)):
                self.refuse_change(name, stored, asked[name])
        if late := STARTING_FLAGS & (names(self.flags) - names(record.user_flags)):
            raise InputError(f"{min(late)} is for a new run, and {self.run} has begun")
        if self.parent and str(self.parent.resolve()) not in record.user_flags:
            raise InputError(f"{self.run} has begun from another parent: leave out --parent")
        record.trial_flags = list(self.flags)
        record.fp32 |= self.fp32
        record.data = str(self.data.resolve())
        return record
