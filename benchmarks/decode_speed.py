"""Decoding time of nseq2seq beside the plain LSTM of the same size, on the CPU.

Each contender runs in fairseq's generator, as under fairseq-generate. The weights are random, and
every translation is made as long as its reference, so all take exactly the same steps.
"""

import argparse
import logging
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from fairseq import options, tasks

import fairseq_memfusion.plugin  # noqa: F401

PLAIN = "--no-relative-positions --no-pruning-attention --no-candidate-box"
CONTENDERS = {
    "plain LSTM": PLAIN,
    "nseq2seq, box off": "--candidate-words 0",
    "nseq2seq": "",
}


def build(args: argparse.Namespace, flags: str) -> tuple[Any, Any]:
    words = [str(args.data), "--task", "memfusion_translation", "--arch", "nseq2seq"]
    words += ["--size", args.size, *flags.split()]
    settings = options.parse_args_and_arch(options.get_training_parser(), words)
    task = tasks.setup_task(settings)
    while len(task.target_dictionary) < args.vocabulary:
        task.target_dictionary.add_symbol(f"unused{len(task.target_dictionary)}")
    torch.manual_seed(0)
    return task, task.build_model(settings).eval()


def batches(task: Any, size: int, sentences: int) -> list[dict[str, Any]]:
    """Sentences from all over the validation set, batched by length."""
    task.load_dataset("valid")
    dataset = task.dataset("valid")
    by_length = dataset.src_sizes.argsort(kind="stable")
    chosen = by_length[:: max(1, len(by_length) // sentences)][:sentences]
    groups = (chosen[start : start + size] for start in range(0, len(chosen), size))
    return [dataset.collater([dataset[index] for index in group]) for group in groups]


def seconds(task: Any, model: Any, samples: list[dict[str, Any]], beam: int) -> float:
    total = 0.0
    for sample in samples:
        length = max(1, round(sample["ntokens"] / sample["nsentences"]) - 1)
        search = argparse.Namespace(beam=beam, min_len=length, max_len_a=0, max_len_b=length)
        generator = task.build_generator([model], search)
        start = time.perf_counter()
        task.inference_step(generator, [model], sample)
        total += time.perf_counter() - start
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder from preprocess.sh")
    parser.add_argument("--size", choices=("tiny", "small", "base"), default="base")
    parser.add_argument("--vocabulary", type=int, default=30_000, help="fill the target's to this")
    parser.add_argument("--beam", type=int, default=5)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 16, 128])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    logging.disable(logging.INFO)
    built = {name: build(args, flags) for name, flags in CONTENDERS.items()}
    task = built["nseq2seq"][0]
    print(f"{len(task.target_dictionary):,} target words, beam {args.beam}\n")
    print("| sentences a batch | model | ms a sentence | × plain LSTM's time |\n|---|---|---|---|")
    for size in args.batch_sizes:
        samples = batches(task, size, sentences=min(256, 24 * size))
        count = sum(sample["nsentences"] for sample in samples)
        times: dict[str, list[float]] = {name: [] for name in built}
        for contender in built.values():
            seconds(*contender, samples[:1], args.beam)  # warm-up
        for _ in range(args.rounds):
            for name, contender in built.items():
                times[name].append(seconds(*contender, samples, args.beam))
        for name, rounds in times.items():
            ratios = [a / b for a, b in zip(rounds, times["plain LSTM"], strict=True)]
            ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
            print(f"| {size} | {name} | {1000 * statistics.median(rounds) / count:.1f} | {ratio} |")


if __name__ == "__main__":
    main()
