"""The first half of train.sh. It writes the fairseq-train command to the file named first."""

import argparse
import logging
import platform
import shlex
from importlib.metadata import version
from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.models.presets import ARCHITECTURES
from fairseq_memfusion.runs.data import DataFolder
from fairseq_memfusion.runs.flags import names
from fairseq_memfusion.runs.recipes import RECIPES
from fairseq_memfusion.runs.request import Request


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="train.sh",
        usage="%(prog)s DATA RUN [options] [any fairseq-train flag]",
        description="Train a model on DATA, in the folder RUN. Run it again to resume.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a folder from preprocess.sh")
    add("run", type=Path, metavar="RUN", help="where the checkpoints and the log go")
    add("--arch", "-a", metavar="NAME", help="see `memfusion list`; default: the flagship")
    add("--size", choices=("tiny", "small", "base"), help="default: from the data and the machine")
    add("--recipe", choices=tuple(RECIPES))
    add("--tokens-per-update", type=int, metavar="N", help="over all devices; default: from DATA")
    add("--fp32", action="store_true", help="no fp16 on a GPU, and no bfloat16 on a CPU")
    return parser


def main(argv: list[str]) -> None:
    parser = _parser()
    args, flags = parser.parse_known_args(argv[1:])
    if [Path(word) for word in argv[1:3]] != [args.data, args.run]:
        parser.error("DATA and RUN come first")
    if args.arch not in (None, *ARCHITECTURES):
        raise InputError(f"no architecture is called {args.arch}: see `memfusion list`")
    if args.tokens_per_update is not None and args.tokens_per_update < 1:
        raise InputError("--tokens-per-update must be at least 1")
    if "--save-dir" in names(flags):
        raise InputError("RUN is where the checkpoints go: leave out --save-dir")
    if args.run.resolve() == DataFolder(args.data).path.resolve():
        raise InputError("RUN must be a folder of its own, not DATA")

    logging.disable(logging.INFO)
    from fairseq_memfusion.plugin.plan import Plan  # slow, so after the quick checks

    plan = Plan(Request(**vars(args), flags=tuple(flags)))
    record = plan.record
    if plan.updates_done >= record.updates:
        print(f"{args.run} has finished its {record.updates:,} updates. --max-update adds more.")
        return
    record.command = shlex.join(plan.command)
    record.versions = _versions()
    args.run.mkdir(parents=True, exist_ok=True)
    record.save(args.run)
    for note in plan.notes:
        print(note)
    print(
        f"{f'resuming at update {plan.updates_done:,}' if plan.checkpoint else 'training'}: "
        f"{record.arch}, size {record.size}, {record.recipe} recipe, "
        f"{record.source_lang}-{record.target_lang}, {record.updates:,} updates, "
        f"on {f'{plan.gpus} GPU' if plan.gpus else 'the CPU'}{'s' * (plan.gpus > 1)}"
    )
    Path(argv[0]).write_text(record.command, encoding="utf-8")


def _versions() -> dict[str, str]:
    from fairseq_memfusion.plugin.survey import FAIRSEQ_VERSION

    found = {name: version(name) for name in ("torch", "sacrebleu", "jieba", "fairseq_memfusion")}
    return {"python": platform.python_version(), "fairseq": FAIRSEQ_VERSION} | found
