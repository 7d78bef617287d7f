"""Patches for how batches are formed."""

from typing import Any

import numpy as np
from fairseq.data import data_utils, iterators
from fairseq.tasks import FairseqTask

from fairseq_memfusion.plugin.compat.wrapping import around


def _keep_the_last_batch() -> None:
    """fairseq's 2024 code drops the last batch unless its size is a multiple of
    --required-batch-size-multiple. The longest sentences go untrained and unscored, unnoticed."""

    @around(data_utils, "batch_by_size")
    def _(batch_by_size: Any, indices: Any, *args: Any, **kwargs: Any) -> list[Any]:
        if not isinstance(indices, np.ndarray):
            indices = np.fromiter(indices, dtype=np.int64)
        batches = batch_by_size(indices, *args, **kwargs)
        rest = indices[sum(map(len, batches)) :]
        return [*batches, rest] if len(rest) else batches


def _resume_with_the_same_batches() -> None:
    """fairseq's 2024 code forms its batches once, seeded by the epoch that the process starts in.
    A resumed run would get other batches, and so skip and repeat sentences in that epoch."""

    @around(FairseqTask, "get_batch_iterator")
    def _(get_batch_iterator: Any, task: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        rebuilt = kwargs.get("disable_iterator_cache") or kwargs.get("update_epoch_batch_itr")
        epoch, formed_once = kwargs.get("epoch", 1), task.can_reuse_epoch_itr(dataset)
        if epoch <= 1 or rebuilt or not formed_once or dataset in task.dataset_to_epoch_iter:
            return get_batch_iterator(task, dataset, *args, **kwargs)
        iterator = get_batch_iterator(task, dataset, *args, **kwargs | {"epoch": 1})
        iterator.epoch = epoch
        return iterator


def _resume_as_far_into_the_epoch() -> None:
    """A checkpoint counts one rank's batches. With other devices or another batch size, fairseq
    goes on at the wrong place, or fails because that place is past the epoch's end."""

    @around(iterators.EpochBatchIterator, "state_dict")
    def _(state_dict: Any, batches: Any) -> dict[str, Any]:
        return state_dict(batches) | {"batches": len(batches)}

    @around(iterators.EpochBatchIterator, "load_state_dict")
    def _(load_state_dict: Any, batches: Any, state: dict[str, Any]) -> None:
        count = len(batches)
        done = state.get("iterations_in_epoch", 0) * count // state.get("batches", count)
        load_state_dict(batches, state | {"iterations_in_epoch": min(done, count - 1)})


def apply_patches() -> None:
    _keep_the_last_batch()
    _resume_with_the_same_batches()
    _resume_as_far_into_the_epoch()
