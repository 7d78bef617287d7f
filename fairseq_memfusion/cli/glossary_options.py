"""The options that name a glossary, alike in every command."""

import argparse
from pathlib import Path
from typing import Any


class _Once(argparse.Action):
    def __call__(self, parser: Any, given: Any, value: Any, option: str | None = None) -> None:
        if getattr(given, self.dest):
            parser.error(f"{option} takes one file: join the glossaries")
        setattr(given, self.dest, value)


def add_glossary_options(group: argparse._ActionsContainer, help: str) -> None:
    group.add_argument("--glossary", action=_Once, type=Path, metavar="FILE", help=help)
    group.add_argument("--glossary-encoding", metavar="NAME", help="if it is not UTF-8")
