"""Rank a model's attention heads, and draw BLEU as they are removed."""

import argparse
import json
import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.files import replacing
from fairseq_memfusion.runs.trained import beam_of, checkpoint_of
from fairseq_memfusion.text.lines import write_text_atomically


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="memfusion heads", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a folder of checkpoints, or one checkpoint")
    add("--split", default="valid", help="default: %(default)s")
    add("--steps", type=int, default=8, metavar="N", help="from all heads to none; default: 8")
    add("--out", type=Path, metavar="FOLDER", help="for heads.json and heads.png; default: RUN")
    add("--data", type=Path, help="the data folder, if it has moved since training")
    return parser


def main(argv: list[str]) -> None:
    args = _parser().parse_args(argv)
    if args.steps < 1:
        raise InputError("--steps must be at least 1")
    if not find_spec("matplotlib"):  # an install with --no-deps may lack it
        raise InputError("the chart needs matplotlib: pip install matplotlib")
    if args.data and not args.data.is_dir():
        raise InputError(f"--data {args.data}: no such folder")
    checkpoint = checkpoint_of(args.run)
    out = args.out or checkpoint.parent
    logging.disable(logging.INFO)  # fairseq's
    # Only now: these take seconds.
    from fairseq_memfusion.evaluation.head_chart import head_chart
    from fairseq_memfusion.plugin.methods.head_analysis import HeadAnalysis
    from fairseq_memfusion.plugin.trained import Trained

    trained = Trained(checkpoint, args.data)
    analysis = HeadAnalysis(trained, args.split, beam_of(checkpoint))
    out.mkdir(parents=True, exist_ok=True)
    report = {"checkpoint": checkpoint.name, "split": args.split} | _measured(analysis, args.steps)
    with replacing(out / "heads.png") as file:
        file.write(head_chart(report["removal"], f"{trained.arch}, {args.split}"))
    write_text_atomically(out / "heads.json", json.dumps(report, indent=2) + "\n")
    print(f"\nwrote {out / 'heads.json'} and {out / 'heads.png'}")


def _measured(analysis: Any, steps: int) -> dict[str, Any]:
    """Each row is printed as it comes."""
    importance = analysis.importance()
    order, heads, removal = importance.argsort(descending=True, stable=True), [], []
    print("rank  importance  head  block")
    for rank, index in enumerate(order.tolist(), 1):
        (block, head), value = analysis.heads.names[index], importance[index].item()
        print(f"{rank:4}  {value:10.4f}  {head:4}  {block}")
        heads.append({"block": block, "head": head, "importance": value})
    print("\nremoved  BLEU, most important first  least important first", flush=True)
    for point in analysis.curves(order, steps):
        print("{:7}  {:26.2f}  {:21.2f}".format(*point.values()), flush=True)
        removal.append(point)
    if diversity := analysis.diversity():
        print("\nn-best from  translations a line   BLEU  pairwise BLEU")
    for name, row in diversity.items():
        print("{:11}  {:19.2f}  {:5.2f}  {!s:>13}".format(name, *row.values()))
    signature = analysis.trial.scorer.signatures()[0]
    return {"bleu_signature": signature, "heads": heads, "removal": removal, "n_best": diversity}
