"""Lets fairseq and Hydra run on Python 3.14, by repairing two of their modules as they load.

fairseq fails while it is imported, before it looks at `--user-dir`. So Python itself calls this,
through the `.pth` file beside it. It is outside the package, which `--user-dir` must import first,
and imports almost nothing, since every process of the environment pays for it.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any


def _repair_fairseq(utils: Any) -> None:
    import multiprocessing
    from types import NoneType, UnionType

    interpret = utils.interpret_dc_type

    def interpret_dc_type(kind: Any) -> Any:
        """fairseq knows `Optional[int]` by how it prints, which is now `int | None`."""
        is_optional = isinstance(kind, UnionType) and kind.__args__[-1] is NoneType
        return kind.__args__[0] if is_optional else interpret(kind)

    utils.interpret_dc_type = interpret_dc_type
    # Its workers rely on inheriting `--user-dir` and the data, and Linux's default no longer forks.
    if multiprocessing.get_start_method() == "forkserver":
        multiprocessing.set_start_method("fork", force=True)


def _repair_hydra(utils: Any) -> None:
    build = utils.get_args_parser

    def get_args_parser() -> Any:
        """argparse now checks each help text at once, and one of Hydra's is not yet a string."""
        from unittest import mock

        with mock.patch("argparse.ArgumentParser._check_help"):
            return build()

    utils.get_args_parser = get_args_parser


_REPAIRS = {"fairseq.dataclass.utils": _repair_fairseq, "hydra._internal.utils": _repair_hydra}


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        if name not in _REPAIRS:
            return None
        from importlib.machinery import PathFinder

        if spec := PathFinder.find_spec(name, path):
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_repair(module: Any) -> None:
                execute(module)
                _REPAIRS[name](module)

            loader.exec_module = execute_and_repair
        return spec


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):  # a venv may ask twice
        sys.meta_path.insert(0, _Finder())
