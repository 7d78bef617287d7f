"""One batch an update, whatever the devices: each rank takes a share, in as many steps as it needs.

fairseq gives each device and each accumulated step a batch of its own, so other hardware means
other batches. Here only the order of the sums differs, and a run can resume on any hardware.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from fairseq import utils
from fairseq.trainer import Trainer

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.plugin.compat.wrapping import around


def shares(batches: Sequence[Any], rank: int, ranks: int) -> list[Any]:
    # A rank with an empty share goes through the motions with a sentence of the first batch.
    if len(batches) and len(batches[0]) < ranks:
        raise InputError(
            f"an update of {len(batches[0])} sentences is too small for {ranks} devices: use "
            "fewer, or a larger --tokens-per-update"
        )
    return [batch[rank::ranks] for batch in batches]


def in_steps(
    sample: dict[str, Any], pad: int, most_tokens: int | None, most_sentences: int | None
) -> list[dict[str, Any]]:
    """A collated batch as even parts within those limits. Tokens count padding."""
    sentences = len(sample["target"])
    length = max(sample["target"].size(1), sample["net_input"]["src_tokens"].size(1))
    fit = min(most_tokens // length if most_tokens else sentences, most_sentences or sentences)
    if (steps := math.ceil(sentences / max(fit, 1))) == 1:
        return [sample]
    parts = []
    for step in range(steps):
        rows = slice(step * sentences // steps, (step + 1) * sentences // steps)
        part = utils.apply_to_sample(lambda x, rows=rows: x[rows], sample)
        counts = {"nsentences": len(part["target"]), "ntokens": int((part["target"] != pad).sum())}
        parts.append(part | counts)
    return parts


def update_size(settings: Any) -> dict[str, int | None]:
    """From a task's settings or flags, as options for batching. Empty unless they give one."""
    sizes = {
        f"max_{unit}": getattr(settings, f"{unit}_per_update", 0) or None
        for unit in ("tokens", "sentences")
    }
    return sizes if any(sizes.values()) else {}


def _whole_updates(
    size: dict[str, Any], get_batch_iterator: Any, dataset: Any, **given: Any
) -> Any:
    rank, ranks = given["shard_id"], given["num_shards"]
    whole = partial(type(dataset).batch_by_size, dataset)
    dataset.batch_by_size = lambda *args, **kwargs: shares(whole(*args, **kwargs), rank, ranks)
    return get_batch_iterator(dataset, **given | size | {"num_shards": 1, "shard_id": 0})


def apply_patches() -> None:
    @around(Trainer, "get_train_iterator")
    def _(get_train_iterator: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        if not (size := update_size(trainer.cfg.task)):
            return get_train_iterator(trainer, *args, **kwargs)
        around(trainer.task, "get_batch_iterator")(partial(_whole_updates, size))
        try:
            return get_train_iterator(trainer, *args, **kwargs)
        finally:
            del trainer.task.get_batch_iterator  # validation keeps fairseq's batches

    @around(Trainer, "train_step")
    def _(train_step: Any, trainer: Any, samples: list[Any], *args: Any, **kwargs: Any) -> Any:
        # fairseq fills a rank's last update of an epoch with an empty batch, and would then count
        # none of that rank's tokens.
        steps = [sample for sample in samples if sample]
        if update_size(trainer.cfg.task):
            pad, limits = trainer.task.target_dictionary.pad(), trainer.cfg.dataset
            steps = [
                p for s in steps for p in in_steps(s, pad, limits.max_tokens, limits.batch_size)
            ]
            if not steps:
                trainer.reset_dummy_batch(in_steps(trainer._dummy_batch, pad, None, 1)[0])
        return train_step(trainer, steps or samples[:1], *args, **kwargs)
