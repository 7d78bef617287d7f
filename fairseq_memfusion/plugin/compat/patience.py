"""What fairseq counts between validations, and forgets on resuming."""

from typing import Any

from fairseq_memfusion.plugin.compat.wrapping import around

_KEY = "patience"


def validations_without_gain(extra_state: dict[str, Any]) -> int:
    return extra_state.get(_KEY, {}).get("early_stop", {}).get("num_runs", 0)


def keep_patience(trainer: Any, should_stop_early: Any, resumed: dict[str, Any]) -> None:
    """Of --patience, and of reduce_lr_on_plateau. `resumed` is the checkpoint's extra state."""
    # fairseq keeps these as attributes of a function.
    early_stop, saved = vars(should_stop_early), resumed.get(_KEY, {})
    early_stop.clear()
    early_stop |= saved.get("early_stop") or {"best": resumed.get("best"), "num_runs": 0}

    schedule, flag = trainer.lr_scheduler, trainer.cfg.optimization.lr[0]
    on_plateau = trainer.cfg.lr_scheduler._name == "reduce_lr_on_plateau"
    if on_plateau and "plateau" in saved:
        schedule.lr_scheduler.num_bad_epochs, rate, flag_then = saved["plateau"]
        trainer.optimizer.set_lr(rate * (flag / flag_then) if flag_then else flag)
        if (place := resumed["train_iterator"])["iterations_in_epoch"] == 0:
            trainer.lr_step(place["epoch"] - 1, resumed["val_loss"])  # it comes after the save

    @around(trainer, "save_checkpoint")
    def _(save: Any, filename: str, extra_state: dict[str, Any]) -> Any:
        counts: dict[str, Any] = {"early_stop": dict(early_stop)}
        if on_plateau:
            counts["plateau"] = [schedule.lr_scheduler.num_bad_epochs, trainer.get_lr(), flag]
        return save(filename, extra_state | {_KEY: counts})
