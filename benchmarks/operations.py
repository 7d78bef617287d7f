"""Counts the operations that one fp16 update sends to torch, beside stock fairseq-train.

This is a count and not a speed, but a small model on a GPU spends most of its time launching
operations. With no GPU, our code is made to take its GPU branches on the CPU.
"""

import argparse
import logging
import sys
from collections import Counter
from contextlib import nullcontext
from typing import Any
from unittest import mock

import torch
from fairseq import options
from fairseq.data import Dictionary, LanguagePairDataset
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from fairseq.trainer import Trainer
from torch.utils._python_dispatch import TorchDispatchMode
from train_speed import STOCK_RECIPE, shape_flags

import fairseq_memfusion.plugin  # noqa: F401
from fairseq_memfusion.runs.flags import as_arguments
from fairseq_memfusion.runs.recipes import RECIPES

_SHARED = "--fp16 --fp16-init-scale 1 --share-all-embeddings --dropout 0.1 --max-update 100"
_NORM_BEFORE = "--encoder-normalize-before --decoder-normalize-before"
CONTENDERS = {
    "stock": ["--arch", "transformer", *STOCK_RECIPE, *_NORM_BEFORE.split()],
    "baseline": [
        *("--arch", "transformer_baseline", "--criterion", "memfusion_cross_entropy"),
        *as_arguments(RECIPES["default"].flags),
    ],
}


class Operations(TorchDispatchMode):
    """Those that compute, and views, which cost the host time but launch nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.computing: Counter[str] = Counter()
        self.views = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.is_view or func is torch.ops.aten._unsafe_view.default:
            self.views += 1
        elif func.namespace == "aten":
            self.computing[func.__name__] += 1
        return func(*args, **(kwargs or {}))


def count(contender: str, size: str) -> Operations:
    """The batch is small, as its size does not change the count."""
    flags = ["unused", *CONTENDERS[contender], *_SHARED.split(), *shape_flags("transformer", size)]
    args = options.parse_args_and_arch(options.get_training_parser(), flags)
    cfg, words = convert_namespace_to_omegaconf(args), Dictionary()
    task = TranslationTask(TranslationConfig(), words, words)
    sentences = [torch.tensor([words.unk()] * n + [words.eos()]) for n in (1, 2)]
    pairs = LanguagePairDataset(sentences, [2, 3], words, sentences, [2, 3], words)
    batch = pairs.collater([pairs[0], pairs[1]])
    trainer = Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))
    with nullcontext() if trainer.cuda else mock.patch.object(torch.Tensor, "is_cpu", False):
        trainer.train_step([batch])  # this one also makes the optimizer's state
        with Operations() as operations:
            trainer.train_step([batch])
    if trainer.get_num_updates() != 2:
        sys.exit(f"{contender} skipped an update, so its count would be too low")
    return operations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=["tiny", "base"], choices=("tiny", "base"))
    parser.add_argument("--top", type=int, default=0, help="list this many of the most frequent")
    args = parser.parse_args()
    logging.disable(logging.INFO)
    print("| size | | operations that compute | views |\n|---|---|---|---|")
    for size in args.sizes:
        for name in CONTENDERS:
            found = count(name, size)
            print(f"| {size} | {name} | {found.computing.total():,} | {found.views:,} |")
            if args.top:
                print(*(f"{n} {op}" for op, n in found.computing.most_common(args.top)), sep=", ")


if __name__ == "__main__":
    main()
