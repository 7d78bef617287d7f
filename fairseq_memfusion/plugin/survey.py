"""What train.sh must ask fairseq before it starts: are the flags right, how large is the data."""

import argparse
import math
from pathlib import Path
from typing import Any, NoReturn

from fairseq import __version__, options

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.plugin.compat.updates import update_size
from fairseq_memfusion.plugin.methods.config import MethodsConfig, method_options
from fairseq_memfusion.plugin.methods.task import TaskWithMethods

FAIRSEQ_VERSION: str = __version__


def parse_training_flags(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """As fairseq-train would read them, and the words that it would not know."""

    def refuse(message: str) -> NoReturn:
        raise InputError(message)

    parser = options.get_training_parser()
    parser.error = refuse
    return options.parse_args_and_arch(parser, arguments, parse_known=True)


def task_for(data: Path, source_lang: str | None, target_lang: str | None, **options: Any) -> Any:
    config = MethodsConfig(
        data=str(data),
        source_lang=source_lang,
        target_lang=target_lang,
        train_subset="train",
        dataset_impl=None,
        required_seq_len_multiple=1,
        bert_on_cpu=True,
        run_folder="",
        example_seed=1,
        **options,
    )
    return TaskWithMethods.setup_task(config)


class TrainingData:
    def __init__(self, data: Path, args: argparse.Namespace) -> None:
        self.task = task_for(data, args.source_lang, args.target_lang, **method_options(args))
        self.task.load_dataset("train", combine=True)
        self._dataset = self.task.dataset("train")
        self.pairs = len(self._dataset)
        self.target_tokens = int(self._dataset.tgt_sizes.sum())
        self.longest = int(max(self._dataset.src_sizes.max(), self._dataset.tgt_sizes.max()))
        self.has_one_dictionary = self.task.source_dictionary == self.task.target_dictionary

    def updates_per_epoch(self, args: argparse.Namespace) -> int:
        whole = update_size(args)
        batches = self._dataset.batch_by_size(
            self._dataset.ordered_indices(),
            **whole or {"max_tokens": args.max_tokens, "max_sentences": args.batch_size},
            required_batch_size_multiple=args.required_batch_size_multiple,
        )
        devices = 1 if whole else args.distributed_world_size
        return math.ceil(len(batches) / devices / args.update_freq[-1])
