"""Show the architectures and recipes, each with its paper."""

import argparse
from collections.abc import Mapping

from fairseq_memfusion.models.presets import ARCHITECTURES, PAPERS, Preset
from fairseq_memfusion.runs.recipes import RECIPES, Recipe


def _table(title: str, entries: Mapping[str, Preset | Recipe]) -> None:
    name_width = max(map(len, entries))
    summary_width = max(len(entry.summary) for entry in entries.values())
    print(title)
    for name, entry in entries.items():
        print(f"  {name:{name_width}}  {entry.summary:{summary_width}}  {entry.paper or 'our own'}")
    print()


def main(argv: list[str]) -> None:
    argparse.ArgumentParser(prog="memfusion list", description=__doc__).parse_args(argv)
    _table("Architectures (--arch), each with --size tiny, small or base:", ARCHITECTURES)
    _table("Recipes (--recipe):", RECIPES)
    print("Papers:")
    for authors, title in PAPERS.items():
        print(f"  {authors}, {title}")
