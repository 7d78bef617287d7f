"""Ends a diverged run with advice, before it can replace a good checkpoint."""

import math
from pathlib import Path
from typing import Any, NoReturn

import torch
from fairseq import trainer as trainer_module

from fairseq_memfusion.errors import TrainingError
from fairseq_memfusion.plugin.compat.wrapping import around
from fairseq_memfusion.plugin.model import NetworkModel
from fairseq_memfusion.runs.request import LAST_CHECKPOINT

_WORSE_THAN_GUESSING = 3  # times the loss of a model that finds every word equally likely
_BAD_STEPS = 50  # in a row. A spike passes sooner, and fp16 finds its scale within 25


class DivergenceError(TrainingError):
    """Ends the process with the code `DIVERGED`."""


class Health:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self.exploded = False  # the last update's loss was past all reason
        self.skipped = False  # the last batch made no update
        self._bad_steps = 0
        self._limit, self._has_begun = math.inf, False
        if isinstance(trainer.get_model(), NetworkModel):
            self._limit = _WORSE_THAN_GUESSING * math.log2(len(trainer.task.target_dictionary))
        around(trainer, "train_step")(self._train_step)
        around(trainer, "valid_step")(self._valid_step)
        around(trainer, "save_checkpoint")(self._save_checkpoint)
        # It would run the batch again, and print every tensor.
        uneven = ", or differ between ranks" * (trainer.data_parallel_world_size > 1)
        trainer_module.NanDetector = lambda _: self.give_up(f"its gradients are not finite{uneven}")

    def _train_step(self, train_step: Any, *args: Any) -> Any:
        try:
            logged = train_step(*args)
        except torch.cuda.OutOfMemoryError:
            self._out_of_memory()
        self.skipped = logged is None
        if not self.skipped:
            loss = logged.get("nll_loss", logged["loss"])
            if not self._has_begun:  # a wide model with few words starts far worse than guessing
                self._limit, self._has_begun = max(self._limit, 2 * loss), True
            self.exploded = loss > self._limit
        self._bad_steps = self._bad_steps + 1 if self.skipped or self.exploded else 0
        if self._bad_steps >= _BAD_STEPS:
            if self.exploded:
                self.give_up()
            self._out_of_memory()  # overflows end sooner, at fairseq's least loss scale
        return logged

    def _valid_step(self, valid_step: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return valid_step(*args, **kwargs)
        except FloatingPointError as error:
            self.give_up(str(error))

    def _save_checkpoint(self, save: Any, filename: str, extra_state: dict[str, Any]) -> Any:
        if Path(filename).name == "crash.pt":  # nothing can resume from it
            return None
        if not all(p.isfinite().all() for p in self._trainer.get_model().parameters()):
            self.give_up("its weights are not finite")
        return save(filename, extra_state)

    def _out_of_memory(self) -> NoReturn:
        raise TrainingError(
            "a batch does not fit in the GPU's memory: run again with a lower --max-tokens"
        ) from None

    def give_up(self, symptom: str = "its loss is far above that of guessing") -> NoReturn:
        cfg = self._trainer.cfg
        last = Path(cfg.checkpoint.save_dir, LAST_CHECKPOINT)
        kept = f"{last} is from before that" if last.exists() else "Nothing was saved"
        advice = f"run again with a lower rate, such as --lr {cfg.optimization.lr[0] / 4:g}"
        if not cfg.optimization.clip_norm:
            advice += ", or with --clip-norm 1"
        if cfg.common.fp16:
            advice += ", or start a new run with --bf16"
        raise DivergenceError(
            f"training diverged at update {self._trainer.get_num_updates():,}: {symptom}. "
            f"{kept}: {advice}"
        ) from None
