"""Write a trained model as one folder, which translates without its data or run."""

import argparse
import logging
import re
import tempfile
from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.outputs import OutputFolder
from fairseq_memfusion.runs.trained import beam_of, checkpoint_of

_NUMBERED = re.compile(r"checkpoint(?:(\d+)|_\d+_(\d+))\.pt")  # by epoch, or by update
_EXPORT = OutputFolder(
    "memfusion export",
    ("model.json", "origin.json"),
    re.compile(
        r"model\.(json|pt)|(weights|shortlist)\.safetensors|(begin|step|keep|pruned|narrow)(\.int8)?\.onnx"
        r"|(bert|tagger)(/.*)?"
        r"|(pipeline|analysis|origin)\.json|user_dict\.txt|(dict|codes)\.[\w-]+\.txt|\.DS_Store"
    ),
    "holds a model",
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="memfusion export", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a folder of checkpoints, or one checkpoint")
    add("--out", type=Path, required=True, metavar="MODEL", help="a new or empty folder")
    add(
        "--format",
        choices=("memfusion", "fairseq"),
        default="memfusion",
        help="fairseq: a stock transformer checkpoint, from a transformer_baseline",
    )
    add("--data", type=Path, help="the data folder, if it has moved since training")
    add("--bpe-codes", type=Path, metavar="FILE", help="the source's, for data made without us")
    add("--no-average", action="store_true", help="take the best checkpoint as it is")
    add("--overwrite", action="store_true", help="replace an earlier export")
    return parser


def _numbered_checkpoints(run: Path) -> list[Path]:
    """In the order of training. A run that has both kinds has more that go by update."""
    matches = filter(None, (_NUMBERED.fullmatch(path.name) for path in run.iterdir()))
    found = sorted((bool(m[2]), int(m[1] or m[2]), run / m[0]) for m in matches)
    return [path for by_update, _, path in found if by_update == found[-1][0]]


def main(argv: list[str]) -> None:
    args = _parser().parse_args(argv)
    checkpoint = checkpoint_of(args.run)
    if args.data and not args.data.is_dir():
        raise InputError(f"--data {args.data}: no such folder")
    if args.run.resolve().is_relative_to(args.out.resolve()):
        raise InputError(f"{args.out} holds what is to be exported: choose another --out")
    _EXPORT.require_writable(args.out, args.overwrite)
    beam = beam_of(checkpoint)

    logging.disable(logging.INFO)  # fairseq's
    from fairseq_memfusion.plugin.export import Export  # only now: fairseq takes seconds

    export = Export(checkpoint, args.data, beam)
    write = export.as_stock() if args.format == "fairseq" else export.as_folder(args.bpe_codes)
    if args.run.is_dir() and not args.no_average:
        export.average_if_better(_numbered_checkpoints(checkpoint.parent))
    with tempfile.TemporaryDirectory(prefix="memfusion-") as work:
        (folder := Path(work, "model")).mkdir()
        write(folder)
        _EXPORT.publish(folder, args.out, args.overwrite)
    print(f"wrote {args.out}, from {' + '.join(export.origin['checkpoints'])}")
