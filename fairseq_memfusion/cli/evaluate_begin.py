"""The first half of evaluate.sh. It writes the commands to the work folder named first."""

import argparse
import json
import re
import shlex
from pathlib import Path

from fairseq_memfusion import USER_DIR
from fairseq_memfusion.cli.glossary_options import add_glossary_options
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.evaluation.scores import bleu_tokenizer
from fairseq_memfusion.runs.data import DataFolder
from fairseq_memfusion.runs.flags import Flags, as_arguments, names
from fairseq_memfusion.runs.hydra_job import record_of
from fairseq_memfusion.runs.recipes import RECIPES, SEARCH
from fairseq_memfusion.runs.request import best_checkpoint
from fairseq_memfusion.runs.scored import is_up_to_date
from fairseq_memfusion.runs.trained import checkpoint_of
from fairseq_memfusion.text.documents import documents_of, joined_documents
from fairseq_memfusion.text.lines import read_lines, write_text_atomically

# Each would hide, move or garble the lines that are scored, or copy the reference into them.
_REFUSED = (
    *("--score-reference", "--prefix-size"),
    *("--quiet", "--results-path", "--remove-bpe", "--post-process", "--task"),
    *("--source-lang", "-s", "--target-lang", "-t"),
)
_DOCUMENTS = 256  # that are translated together


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="evaluate.sh",
        usage="%(prog)s RUN [options] [any fairseq-generate flag]",
        description="Translate a split and score it. Writes RUN/SPLIT.hyp and RUN/SPLIT.json.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a folder from train.sh, or a Hydra job's")
    add("--split", "--gen-subset", default="test", help="test (the default), valid or train")
    add("--data", type=Path, help="the data folder, if it has moved since training")
    add_glossary_options(parser, "into RUN/SPLIT.glossary.hyp")
    add("--rerank", type=Path, metavar="RUN", help="a second run, into RUN/SPLIT.rerank.hyp")
    add("--documents", action="store_true", help="each whole, into RUN/SPLIT.documents.hyp")
    add("--name", help="keep these scores apart, in RUN/SPLIT.NAME.hyp: beam10, for example")
    add("--skip-scored", action="store_true", help="do nothing if the scores are up to date")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--path", help="checkpoints, joined by colons; default: RUN/checkpoint_best.pt")
    add(
        "--ensemble",
        nargs="+",
        type=Path,
        default=[],
        metavar="RUN",
        help="translate together with these runs, into RUN/SPLIT.ensemble.hyp",
    )
    return parser


def _write_documents(run: Path, data: DataFolder, split: str, sides: list[Path]) -> list[Path]:
    """The source's and the reference's, one on each line."""
    written = [run / f"{split}.documents.{ending}" for ending in ("src", "ref")]
    for side, path in zip(sides, written, strict=True):
        lines = list(read_lines(side))
        documents = joined_documents(lines, documents_of(data.documents(split, len(lines))))
        write_text_atomically(path, "".join(f"{document}\n" for document in documents))
    return written


def main(argv: list[str]) -> None:
    args, user_flags = _parser().parse_known_args(argv[1:])
    if refused := names(user_flags).intersection(_REFUSED):
        raise InputError(f"{min(refused)} would spoil the score: use it with fairseq-generate")
    if args.name is not None and not re.fullmatch(r"\w[\w.+=-]{0,99}", args.name):
        raise InputError(f"--name {args.name}: use letters, digits and . + = - _")
    record = record_of(args.run)
    if not (args.data or Path(record.data).is_dir()):
        raise InputError(f"the run's data folder, {record.data}, is gone: give --data")
    data = DataFolder(args.data or Path(record.data))
    source, target = data.direction(record.source_lang, record.target_lang)
    references = data.raw_path(args.split, str(target))
    checkpoints = args.path or ":".join(str(best_checkpoint(r)) for r in [args.run, *args.ensemble])

    flags: Flags = {
        "--user-dir": USER_DIR,
        "--task": "memfusion_translation",
        "--source-lang": source,
        "--target-lang": target,
        "--path": checkpoints,
        "--gen-subset": args.split,
        "--max-tokens": 4096,
        "--num-workers": 0,
        **{"--" + name.replace("_", "-"): value for name, value in SEARCH.items()},
    }
    if beam := RECIPES[record.recipe].beam:
        flags["--beam"] = beam
    if args.glossary:
        flags["--glossary"] = args.glossary
        flags |= {"--glossary-encoding": args.glossary_encoding} if args.glossary_encoding else {}
        if args.glossary.exists() and not args.glossary.is_file():
            raise InputError(f"{args.glossary} is read twice, so it must be a file")
    if args.rerank:
        flags["--rerank-with"] = checkpoint_of(args.rerank)
    command, sources = "fairseq-generate", data.raw_path(args.split, str(source))
    if args.documents:
        sources, references = _write_documents(args.run, data, args.split, [sources, references])
        flags = {
            k: value for k, value in flags.items() if k not in ("--gen-subset", "--max-tokens")
        }
        flags |= {"--input": sources, "--buffer-size": _DOCUMENTS, "--batch-size": _DOCUMENTS}
        command = "fairseq-interactive"
    generate = shlex.join([command, str(data.path), *as_arguments(flags), *user_flags])
    kinds = [f".{k}" for k in ("ensemble", "rerank", "documents", "glossary") if getattr(args, k)]
    kinds += [f".{args.name}"] if args.name else []
    output = args.run / f"{args.split}{''.join(kinds)}.hyp"
    models = [Path(checkpoint) for checkpoint in checkpoints.split(":")]
    inputs = models + [Path(str(flags[f])) for f in ("--glossary", "--rerank-with") if f in flags]
    if args.skip_scored and is_up_to_date(output, generate, (sources, references), inputs):
        print(f"{output} is up to date")
        return
    if missing := [path for path in models if not path.is_file()]:
        raise InputError(f"{missing[0]}: no such checkpoint")
    tokenized = bool(data.pipeline and data.pipeline.tokenized)
    score = ["sacrebleu", str(references), "--input", str(output), "--metrics", "bleu", "chrf"]
    score += ["--tokenize", bleu_tokenizer(str(target), tokenized)]
    score += ["--width", "2", "--format", "text", "--force"]
    plan = {"references": str(references), "output": str(output), "command": generate}
    plan |= {"lang": str(target), "source_lang": str(source), "data": str(data.path)}
    plan |= {"sources": str(sources), "split": "" if args.documents else args.split}
    plan |= {"glossary": str(args.glossary or ""), "encoding": args.glossary_encoding}
    work = Path(argv[0])
    (work / "plan.json").write_text(json.dumps(plan | {"tokenized": tokenized}))
    (work / "generate").write_text(generate, encoding="utf-8")
    (work / "score").write_text(shlex.join(score), encoding="utf-8")
