"""Decoding time of models with random weights, as `fairseq-generate` would clock it.

Every translation is made as long as its batch's references, so all take exactly the same steps.
"""

import argparse
import logging
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from fairseq import options, tasks, utils
from ratios import median_and_range
from train_speed import shape_flags

import fairseq_memfusion.plugin  # noqa: F401

OURS = "--task memfusion_translation --arch"
PLAIN = "--no-relative-positions --no-pruning-attention --no-candidate-box"
SUITES = {  # the first of each is what the others are measured by
    "nseq2seq": {
        "plain LSTM": f"{OURS} nseq2seq {PLAIN}",
        "nseq2seq, box off": f"{OURS} nseq2seq --candidate-words 0",
        "nseq2seq": f"{OURS} nseq2seq",
    },
    "transformer": {
        "stock": "--task translation --arch transformer",
        "baseline": f"{OURS} transformer_baseline",
        "memgru": f"{OURS} transformer_memgru_cat",
    },
}


class Contender:
    def __init__(self, args: argparse.Namespace, flags: str) -> None:
        size = ["--size", args.size] if OURS in flags else shape_flags(args.suite, args.size)
        words = [str(args.data), *flags.split(), *size]
        settings = options.parse_args_and_arch(options.get_training_parser(), words)
        self.task = tasks.setup_task(settings)
        self.task.load_dataset(args.split)
        while len(self.task.target_dictionary) < args.vocabulary:
            self.task.target_dictionary.add_symbol(f"unused{len(self.task.target_dictionary)}")
        torch.manual_seed(0)
        self.model = self.task.build_model(settings).eval()
        self.model.make_generation_fast_(beamable_mm_beam_size=args.beam, need_attn=False)
        self.model.to(args.device, torch.float16 if args.fp16 else torch.float32)
        self.beam, self.on_gpu = args.beam, args.device != "cpu"
        self._engines: Any = None

    def seconds(self, samples: list[dict[str, Any]]) -> float:
        total = 0.0
        for sample in samples:
            generator = self._generator(max(1, round(sample["ntokens"] / sample["nsentences"]) - 1))
            sample = utils.move_to_cuda(sample) if self.on_gpu else sample
            start = time.perf_counter()
            self.task.inference_step(generator, [self.model], sample)
            if self.on_gpu:
                torch.cuda.synchronize()
            total += time.perf_counter() - start
        return total

    def _generator(self, length: int) -> Any:
        search = {"beam": self.beam, "nbest": 1, "min_len": length, "max_len_b": length}
        generator = self.task.build_generator([self.model], argparse.Namespace(**search))
        if hasattr(generator, "engines"):  # one real generator would trace the model once
            generator.engines = self._engines = self._engines or generator.engines
        return generator


def batches(dataset: Any, size: int, count: int) -> list[dict[str, Any]]:
    """Batches of like length, as fairseq-generate forms them, from all over the split."""
    by_length = dataset.src_sizes.argsort(kind="stable")
    every = [by_length[start : start + size] for start in range(0, len(by_length), size)]
    step = max(1, len(every) // count)
    return [dataset.collater([dataset[i] for i in group]) for group in every[step // 2 :: step]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="a folder from preprocess.sh")
    add("--suite", choices=SUITES, default="nseq2seq")
    add("--size", choices=("tiny", "small", "base"), default="base")
    add("--split", default="valid")
    add("--vocabulary", type=int, default=30_000, help="fill the target's to this")
    add("--beam", type=int, default=5)
    add("--batch-sizes", type=int, nargs="+", default=[1, 16, 128])
    add("--rounds", type=int, default=3)
    add("--device", default="cpu")
    add("--fp16", action="store_true")
    args = parser.parse_args()

    logging.disable(logging.INFO)
    built = {name: Contender(args, flags) for name, flags in SUITES[args.suite].items()}
    first, task = next((name, contender.task) for name, contender in built.items())
    print(f"{len(task.target_dictionary):,} target words, beam {args.beam}\n")
    print(f"| sentences a batch | model | ms a sentence | × {first}'s time |\n|---|---|---|---|")
    for size in args.batch_sizes:
        samples = batches(task.dataset(args.split), size, count=max(4, 24 // size))
        count = sum(sample["nsentences"] for sample in samples)
        times: dict[str, list[float]] = {name: [] for name in built}
        for _ in range(1 + args.rounds):  # the first is warm-up
            for name, contender in built.items():
                times[name].append(contender.seconds(samples))
        for name, (_, *rounds) in times.items():
            ratios = [a / b for a, b in zip(rounds, times[first][1:], strict=True)]
            ratio = median_and_range(ratios)
            print(f"| {size} | {name} | {1000 * statistics.median(rounds) / count:.3f} | {ratio} |")


if __name__ == "__main__":
    main()
