"""Patches for several ranks."""

import os
import socket
import sys
import traceback
from typing import Any

import torch
import torch.distributed as dist
from fairseq.distributed import utils as distributed_utils
from fairseq.models import distributed_fairseq_model
from fairseq.trainer import Trainer

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.plugin.compat.divergence import DivergenceError
from fairseq_memfusion.plugin.compat.wrapping import around
from fairseq_memfusion.runs.exits import DIVERGED, LOST_PEER


def wait_for_all_ranks(trainer: Any) -> None:
    if trainer.data_parallel_world_size > 1:
        dist.barrier(trainer.data_parallel_process_group)


def _let_ddp_take_a_cpu_model() -> None:
    """fairseq names a GPU to torch's DDP whatever the device. CPU ranks now run the GPUs' code."""
    stock = distributed_fairseq_model.DistributedDataParallel

    def on_any_device(module: torch.nn.Module, **options: Any) -> Any:
        if next(module.parameters()).is_cpu:
            options |= {"device_ids": None, "output_device": None}
        return stock(module, **options)

    distributed_fairseq_model.DistributedDataParallel = on_any_device


def _let_no_rank_skip_a_batch() -> None:
    """A rank that skips a batch for lack of memory leaves the others waiting for its gradients."""

    @around(Trainer, "train_step")
    def _(train_step: Any, trainer: Any, samples: Any, raise_oom: bool = False) -> Any:
        return train_step(trainer, samples, raise_oom or trainer.data_parallel_world_size > 1)


def _exit_code(error: BaseException, rank: int) -> int:
    """Also says why, unless the rank meant to leave."""
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return error.code
    who = f"rank {rank} on {socket.gethostname()}"
    if isinstance(error, dist.DistError) or "gloo/transport" in str(error):
        print(f"error: {who} lost contact with another rank: {error}", file=sys.stderr)
        return LOST_PEER
    if isinstance(error, InputError):
        print(f"error: {error}" + f" ({who})" * (rank > 0), file=sys.stderr)
    else:
        traceback.print_exception(error)
    return DIVERGED if isinstance(error, DivergenceError) else 1


def _leave_at_once_on_an_error() -> None:
    """A usual exit closes the process group, which waits for ranks that wait for this one."""

    @around(distributed_utils, "distributed_main")
    def _(distributed_main: Any, device: int, main: Any, cfg: Any, kwargs: Any) -> None:
        try:
            distributed_main(device, main, cfg, kwargs)
        except BaseException as error:
            try:
                code = _exit_code(error, cfg.distributed_training.distributed_rank)
                sys.stdout.flush()
            except OSError:
                code = 1
            os._exit(code)
        dist.destroy_process_group()


def apply_patches() -> None:
    _let_ddp_take_a_cpu_model()
    _let_no_rank_skip_a_batch()
    _leave_at_once_on_an_error()
