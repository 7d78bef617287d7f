"""Tensors inside dataclasses, lists, tuples and dicts, such as a decoder's state."""

from collections.abc import Callable, Mapping
from dataclasses import is_dataclass, replace
from functools import cache
from typing import Any, TypeVar

from torch import Tensor

T = TypeVar("T")


def map_tensors(change: Callable[[str, Tensor], Tensor], whole: T) -> T:
    """A copy with each tensor changed. `change` also gets the path to it, such as `cells.0.1`."""

    def visit(part: Any, path: str) -> Any:
        if isinstance(part, Tensor):
            return change(path[1:], part)
        if isinstance(part, list | tuple):
            return type(part)(visit(x, f"{path}.{i}") for i, x in enumerate(part))
        if isinstance(part, dict):
            return {key: visit(x, f"{path}.{i}") for i, (key, x) in enumerate(part.items())}
        if is_dataclass(part) and not isinstance(part, type):
            return replace(part, **{k: visit(x, f"{path}.{k}") for k, x in vars(part).items()})
        return part

    return visit(whole, "")


def named_tensors(whole: Any) -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}
    map_tensors(found.setdefault, whole)
    return found


def rows_of(whole: T, index: Tensor) -> T:
    """A tensor that is held in several places stays shared."""
    select = cache(lambda x: x.index_select(0, index))
    return map_tensors(lambda _, x: select(x), whole)


def first_names(tensors: Mapping[str, Tensor]) -> dict[Tensor, str]:
    """A tensor with several names goes by the first."""
    return {x: name for name, x in reversed(list(tensors.items()))}
