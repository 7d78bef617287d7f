"""Turns sentences round, whatever their padding."""

import torch
from torch import Tensor


def reversal(tokens: Tensor, pad: int, eos: int) -> Tensor:
    """[batch, length]: the places to take tokens from, so that the words run last to first.
    Padding and the end mark stay where they are. Doing it twice undoes it."""
    is_word = (tokens != pad) & (tokens != eos)
    words_first = torch.argsort((~is_word).byte(), dim=1, stable=True)
    words_after = is_word.sum(1, keepdim=True) - is_word.cumsum(1, dtype=torch.long)
    places = torch.arange(tokens.size(1), device=tokens.device)
    return torch.where(is_word, words_first.gather(1, words_after), places)


def reordered(grid: Tensor, order: Tensor | None) -> Tensor:
    if order is None:
        return grid
    # Indexing with two tensors would sort them in a GPU's backward pass.
    starts = torch.arange(0, order.numel(), order.size(1), device=grid.device)[:, None]
    return grid.flatten(0, 1).index_select(0, (starts + order).flatten()).view(grid.shape)
