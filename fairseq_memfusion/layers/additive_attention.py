"""Bahdanau's attention, for one decoding step, and its syntax-distance form."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fairseq_memfusion.layers.attention import Keys
from fairseq_memfusion.layers.dot_product import masked_softmax
from fairseq_memfusion.layers.layout import Memory
from fairseq_memfusion.layers.linear import Linear
from fairseq_memfusion.layers.tree import tree_distances


class AdditiveAttention(nn.Module):
    """e_j = v tanh(W s + U h_j + b)        a = softmax(e)        c = sum_j a_j h_j"""

    def __init__(self, dim: int, memory_dim: int) -> None:
        super().__init__()
        self.query = Linear(dim, dim, bias=False)
        self.key = Linear(memory_dim, dim)
        self.score = nn.Parameter(torch.randn(dim) * dim**-0.5)

    def keys(self, memory: Memory, analysis: Tensor | None) -> Keys:
        layout = memory.layout
        key, value = layout.unpack(self.key(memory.rows)), layout.unpack(memory.rows)
        return Keys(key[:, None], value, layout.mask[:, None])

    def forward(self, state: Tensor, keys: Keys) -> tuple[Tensor, Tensor]:
        """[hypotheses, dim] -> c [hypotheses, memory_dim], a [hypotheses, source length]."""
        query = self.query(state).view(keys.key.size(0), -1, 1, keys.key.size(3))
        hidden = (keys.key + query).tanh_()  # [sentences, beams, source length, dim]
        weights = self._weights(hidden @ self.score, state, keys)
        return torch.bmm(weights, keys.value).flatten(0, 1), weights.flatten(0, 1)

    def _weights(self, scores: Tensor, state: Tensor, keys: Keys) -> Tensor:
        return masked_softmax(scores, keys.visible)


@dataclass(frozen=True, kw_only=True)
class TreeKeys(Keys):
    distances: Tensor  # [batch, length, length]
    depth: Tensor  # [batch, 1, 1], as are the next two
    first: Tensor  # the place of the first token, and of the last
    last: Tensor


class SyntaxAttention(AdditiveAttention):
    """Attention around a predicted token p, by distance d in the dependency tree of depth D:

    p = round((length - 1) sigmoid(u tanh(P s + b)))
    a_j ∝ exp(e_j) exp(-d(p, j)² / 2σ²), with σ = D / 2; and a_j = 0 where d(p, j) > D
    """

    def __init__(self, dim: int, memory_dim: int) -> None:
        super().__init__(dim, memory_dim)
        self.place = Linear(dim, dim)
        self.place_score = nn.Parameter(torch.randn(dim) * dim**-0.5)

    def keys(self, memory: Memory, analysis: Tensor | None) -> TreeKeys:
        assert analysis is not None
        mask = memory.layout.mask
        distances, depth = tree_distances(analysis[..., 1], analysis[..., 2], mask)
        first = mask.int().argmax(1)[:, None, None]
        return TreeKeys(
            **vars(super().keys(memory, analysis)),
            distances=distances,
            depth=depth.clamp(min=1)[:, None, None],
            first=first,
            last=first + mask.sum(1)[:, None, None] - 1,
        )

    def _weights(self, scores: Tensor, state: Tensor, keys: Keys) -> Tensor:
        assert isinstance(keys, TreeKeys)
        share = (self.place(state).tanh_() @ self.place_score).float().sigmoid()
        place = (keys.last - keys.first) * share.view(*scores.shape[:2], 1)
        # A NaN, after an overflow in fp16, must not become an index.
        fixed = place.detach().nan_to_num()
        nearest, below, above = (
            keys.distances.gather(1, (keys.first + index.long()).expand_as(scores))
            for index in (fixed.round(), fixed.floor(), fixed.ceil())
        )
        # Rounding has no slope, so p learns from the slope between the tokens on either side.
        distance = nearest + (place - fixed) * (above - below)
        closeness = -2 * (distance / keys.depth).square()
        visible = keys.visible & (nearest <= keys.depth)
        return masked_softmax(scores + closeness, visible).to(scores.dtype)
