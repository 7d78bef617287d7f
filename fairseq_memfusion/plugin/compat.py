"""Every change that we make to fairseq's or Python's behaviour, each with its reason."""

import argparse
import sys
import warnings
from typing import Any

import numpy as np
import torch
from fairseq import models
from fairseq.data import data_utils
from fairseq.optim import FP16Optimizer
from fairseq.tasks import FairseqTask

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.plugin.model import NetworkModel


def _allow_fairseq_checkpoints() -> None:
    """torch 2.6+ loads only listed types. fairseq saves some settings as a Namespace, and the
    counts of `--eval-bleu` as arrays of numbers."""
    rebuild_array = np.zeros(0).__reduce__()[0]
    numbers = [type(np.dtype(kind)) for kind in (np.int64, np.float64)]
    allowed: list[Any] = [argparse.Namespace, rebuild_array, np.ndarray, np.dtype, *numbers]
    torch.serialization.add_safe_globals(allowed)


def _keep_matrices_under_fp16() -> None:
    """fairseq's fp16 wrapper flattens all parameters into one vector. Muon needs their shapes."""
    build = FP16Optimizer.build_optimizer.__func__

    def build_optimizer(cls: type, cfg: Any, params: Any, **kwargs: Any) -> Any:
        if cfg.optimizer._name == "muon":
            cfg.common.fp16_no_flatten_grads = True
        return build(cls, cfg, params, **kwargs)

    FP16Optimizer.build_optimizer = classmethod(build_optimizer)


def _keep_the_last_batch() -> None:
    """fairseq's 2024 code drops the last batch unless its size is a multiple of
    --required-batch-size-multiple. The longest sentences go untrained and unscored, unnoticed."""
    batch_by_size = data_utils.batch_by_size

    def with_last_batch(indices: Any, *args: Any, **kwargs: Any) -> list[Any]:
        if not isinstance(indices, np.ndarray):
            indices = np.fromiter(indices, dtype=np.int64)
        batches = batch_by_size(indices, *args, **kwargs)
        rest = indices[sum(map(len, batches)) :]
        return [*batches, rest] if len(rest) else batches

    data_utils.batch_by_size = with_last_batch


def _resume_with_the_same_batches() -> None:
    """fairseq's 2024 code forms its batches once, seeded by the epoch that the process starts in.
    A resumed run would get other batches, and so skip and repeat sentences in that epoch."""
    get_batch_iterator = FairseqTask.get_batch_iterator

    def as_in_the_first_epoch(task: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        rebuilt = kwargs.get("disable_iterator_cache") or kwargs.get("update_epoch_batch_itr")
        epoch, formed_once = kwargs.get("epoch", 1), task.can_reuse_epoch_itr(dataset)
        if epoch <= 1 or rebuilt or not formed_once or dataset in task.dataset_to_epoch_iter:
            return get_batch_iterator(task, dataset, *args, **kwargs)
        iterator = get_batch_iterator(task, dataset, *args, **kwargs | {"epoch": 1})
        iterator.epoch = epoch
        return iterator

    FairseqTask.get_batch_iterator = as_in_the_first_epoch


def _load_pretrained_only_for_training() -> None:
    """fairseq knows whether a checkpoint is about to fill a model, but does not tell the model.
    Pretrained embeddings would be fetched for nothing, on machines that may not have them."""
    build = models.build_model

    def build_model(cfg: Any, task: Any, from_checkpoint: bool = False) -> Any:
        model = build(cfg, task, from_checkpoint)
        if isinstance(model, NetworkModel) and not from_checkpoint:
            model.load_pretrained()
        return model

    models.build_model = build_model


def _hide_warnings_about_fairseq() -> None:
    """Hydra and torch warn at length about how fairseq calls them, which no user can change."""
    for message in (
        r"hydra\.experimental\.",
        r"\s*The version_base parameter",
        r"\s*The strict flag in the compose API",
        r"\s*'config' is validated against ConfigStore",
        r"In 'config': Usage of deprecated keyword",
        r"'pin_memory' argument is set as true",
        r"`torch\.cuda\.amp\.",
    ):
        warnings.filterwarnings("ignore", message)


def _show_input_errors_plainly() -> None:
    """fairseq's commands end every error in a traceback. Bad input deserves one line."""
    previous = sys.excepthook

    def show(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        if isinstance(error, InputError):
            print(f"error: {error}", file=sys.stderr)
        else:
            previous(kind, error, traceback)

    sys.excepthook = show


def apply_patches() -> None:
    _allow_fairseq_checkpoints()
    _keep_matrices_under_fp16()
    _keep_the_last_batch()
    _resume_with_the_same_batches()
    _load_pretrained_only_for_training()
    _hide_warnings_about_fairseq()
    _show_input_errors_plainly()
