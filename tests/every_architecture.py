"""One of two ranks, which trains each architecture in turn: every_architecture.py DATA OUT RANK."""

import sys
from pathlib import Path

import torch
from fairseq.distributed.utils import distributed_init
from fairseq_cli import train
from training import LITTLE, configuration

from fairseq_memfusion.models.presets import ARCHITECTURES
from fairseq_memfusion.plugin.plan import Plan
from fairseq_memfusion.runs.launch import Launch
from fairseq_memfusion.runs.request import Request

data, out, rank = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
validate_and_save = train.validate_and_save


def keep_each_ranks_weights(cfg, trainer, *args):
    losses, finished = validate_and_save(cfg, trainer, *args)
    if finished:
        torch.save(trainer.get_model().state_dict(), Path(cfg.checkpoint.save_dir, f"{rank}.pt"))
    return losses, finished


train.validate_and_save = keep_each_ranks_weights
for arch in ARCHITECTURES:
    flags = *LITTLE, "--fp16", "--max-update", "10", "--log-interval", "1", "--no-valid-bleu"
    plan = Plan(Request(data, out / arch, arch, tokens_per_update=200, world_size=2, flags=flags))
    command = Launch(plan.command, plan.ranks).commands(0, 0, f"file://{out}/rendezvous")[rank]
    cfg = configuration(command)
    cfg.common.tensorboard_logdir = None
    distributed_init(cfg)
    print("architecture", arch)
    train.main(cfg)
