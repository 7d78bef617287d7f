"""Distances in dependency trees."""

import torch
from torch import Tensor


def tree_distances(words: Tensor, heads: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The edges between the words of any two tokens [batch, length, length], and each tree's
    depth [batch]: the most edges from its root to a word.

    `words` and `heads` give, for each token, the first token of its word and of that word's head,
    counted from the sentence's start. The root is its own head.
    """
    places = torch.arange(mask.size(1), device=mask.device)
    start = mask.int().argmax(1, keepdim=True)
    words, heads = (torch.where(mask, index + start, places) for index in (words, heads))
    # above[b, i, k]: word k is on the path from token i to the root. Each round doubles the reach.
    above = words[:, :, None] == places
    for _ in range(mask.size(1).bit_length()):
        above |= above.gather(1, heads[:, :, None].expand_as(above))
        heads = heads.gather(1, heads)
    with torch.autocast(mask.device.type, enabled=False):
        shared = above.float() @ above.float().mT
    path = shared.diagonal(dim1=1, dim2=2)
    return path[:, :, None] + path[:, None] - 2 * shared, path.amax(1) - 1
