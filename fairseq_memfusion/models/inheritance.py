"""Start a network from a trained one, which may know fewer words and lack the second memory."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.models.config import FREE_TO_CHANGE, flag
from fairseq_memfusion.models.network import Network
from fairseq_memfusion.models.transformer import DecoderLayer
from fairseq_memfusion.text.subwords import CONTINUED

_OF_THE_MEMORY = ("memory", "fusion", "key_word_share")

Symbols = Sequence[str]


def inherited_settings(parent: Any) -> dict[str, Any]:
    """Those of a parent's config that its weights depend on, and that a child must so share."""
    may_add = _OF_THE_MEMORY if getattr(parent, "memory", None) == "none" else ()
    return {
        name: value
        for name, value in asdict(parent).items()
        if not (name.endswith(FREE_TO_CHANGE) or name.startswith(may_add))
    }


def require_inheritable(child: Any, parent: Any) -> None:
    """Both are configs."""
    if type(child) is not type(parent):
        raise InputError("a Transformer and a recurrent model have no weights in common")
    if bool(child.needs().bert) != bool(parent.needs().bert):
        raise InputError("one of the two has --source-bert, and the other has not")
    for name, value in inherited_settings(parent).items():
        if (ours := getattr(child, name)) != value and name != "right_to_left":
            raise InputError(f"it has {flag(name)} {value}, and this model would have {ours}")


@torch.no_grad()
def inherit(child: Network, parent: Network, source: Symbols, target: Symbols) -> None:
    """The symbols are the child's, which begin with the parent's."""
    weights, theirs = child.state_dict(), parent.state_dict()
    for name, old in theirs.items():
        if (new := weights[name]).shape[1:] != old.shape[1:]:
            raise InputError(f"its {name} is {list(old.shape)}, not {list(new.shape)}")
        if len(new) > len(old):
            old = _grown(old.to(new), source if name.startswith("encoder.") else target)
        new.copy_(old)
    for name, layer in child.named_modules():
        is_new = f"{name}.memory_attention.norm.weight" not in theirs
        if isinstance(layer, DecoderLayer) and layer.fusion and is_new:
            layer.fusion.begin_with_global(layer.source_attention, layer.memory_attention)


def _grown(rows: Tensor, symbols: Symbols) -> Tensor:
    """A new symbol starts as the mean of the old ones that spell it. One that none spell starts
    near the mean of all, and so as an unlikely word."""
    known, added = {s: index for index, s in enumerate(symbols[: len(rows)])}, symbols[len(rows) :]
    if rows.ndim == 1:
        return torch.cat([rows, rows.new_zeros(len(added))])
    noise = torch.randn(len(added), rows.size(1), generator=torch.Generator().manual_seed(0))
    new = rows.mean(0) + noise.to(rows) * rows.std(0) / 2
    for row, symbol in zip(new, added, strict=True):
        if parts := _spelling(symbol, known):
            row.copy_(rows[parts].mean(0))
    return torch.cat([rows, new])


def _spelling(symbol: str, known: dict[str, int]) -> list[int]:
    """The longest known pieces, from the left. Empty if a character is unknown."""
    text, parts = symbol.removesuffix(CONTINUED), []
    while text:
        for end in range(len(text), 0, -1):
            goes_on = end < len(text) or symbol.endswith(CONTINUED)
            if (index := known.get(text[:end] + CONTINUED * goes_on)) is not None:
                break
        else:
            return []
        parts.append(index)
        text = text[end:]
    return parts
