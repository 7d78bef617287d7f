"""Multi-head attention. One code path serves a whole sentence and a single decoding step."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from fairseq_memfusion.layers.dot_product import attend, join_heads, masked_softmax, split_heads
from fairseq_memfusion.layers.layout import Layout
from fairseq_memfusion.layers.linear import Linear
from fairseq_memfusion.layers.nested import map_tensors


@dataclass(frozen=True)
class Keys:
    """Projected keys and values, and which of them may be attended to."""

    key: Tensor  # [batch, length, heads head_dim]
    value: Tensor
    visible: Tensor  # [batch, 1, 1 or queries, length]


@dataclass
class History:
    """What the target positions of one pass can look back on.

    For a whole target that is a causal mask. In step-by-step decoding, a sentence's hypotheses
    take the place of its positions. They share one list of the keys of all earlier steps, and each
    sees only those of its own ancestors. So a search reorders the mask, and never the keys.
    """

    visible: Tensor  # [batch, 1, queries, keys]
    earlier: dict[nn.Module, tuple[Tensor, Tensor]] = field(default_factory=dict)

    def extend(self, owner: nn.Module, key: Tensor, value: Tensor) -> Keys:
        if (old := self.earlier.get(owner)) is not None:
            key, value = torch.cat([old[0], key], 1), torch.cat([old[1], value], 1)
        self.earlier[owner] = key, value
        return Keys(key, value, self.visible)

    def follow(self, parents: Tensor) -> None:
        """See `State.follow`."""
        self.visible = self.visible.flatten(0, 2)[parents][:, None]

    def grow(self, tokens: Tensor) -> None:
        """Before a step: each hypothesis will also see the key that it adds."""
        places = (tokens >= 0).cumsum(1, dtype=torch.long)[:, None, :, None]
        self.visible = torch.cat([self.visible, places == places.mT], 3)

    def keep(self, sentences: Tensor) -> None:
        """See `State.keep`. Beams soon agree on their start, so most old keys can go."""
        visible = self.visible[sentences]
        seen = visible[:, 0].long().sum(1).clamp(max=1)
        places = seen.argsort(dim=1, descending=True, stable=True)[:, : seen.sum(1).max()]
        cells = places + sentences[:, None] * seen.size(1)
        self.visible = visible.gather(3, places[:, None, None].expand(-1, 1, visible.size(2), -1))
        self.earlier = map_tensors(lambda _, x: x.flatten(0, 1)[cells], self.earlier)


class Attention(nn.Module):
    """out(softmax(Q K^T / sqrt(head_dim)) V), head by head. `width` is that of all the heads."""

    def __init__(self, dim: int, heads: int, dropout: float, width: int = 0) -> None:
        super().__init__()
        self.width = width or dim
        self.heads, self.head_dim, self.dropout = heads, self.width // heads, dropout
        self.out = Linear(self.width, dim)

    def _split(self, rows: Tensor, layout: Layout, count: int) -> tuple[Tensor, ...]:
        """[rows, count width] -> `count` of [batch, length, width]."""
        return layout.unpack(rows, -1).split_with_sizes([self.width] * count, 2)

    def _attend(self, query: Tensor, keys: Keys, layout: Layout) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        read = attend(query, keys.key, keys.value, keys.visible, self.heads, dropout)
        return self._join(read, layout)

    def _join(self, read: Tensor, layout: Layout) -> Tensor:
        return self.out(layout.pack_cells(read.reshape(-1, self.width)))


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _projections(in_dim: int, dim: int, count: int) -> Linear:
    """`count` projections as one product, each started as fairseq starts its own."""
    fused = Linear(in_dim, count * dim)
    for block in fused.weight.data.chunk(count):
        nn.init.xavier_uniform_(block, gain=1 / math.sqrt(2))
    return fused


class SelfAttention(Attention):
    def __init__(self, dim: int, heads: int, dropout: float, width: int = 0) -> None:
        super().__init__(dim, heads, dropout, width)
        self.query_key_value = _projections(dim, self.width, 3)

    def forward(self, x: Tensor, layout: Layout, history: History | None = None) -> Tensor:
        """[rows, dim] -> [rows, dim]. With a history, no position sees a later one."""
        query, key, value = self._split(self.query_key_value(x), layout, 3)
        if history is None:
            return self._attend(query, Keys(key, value, layout.visible()), layout)
        return self._attend(query, history.extend(self, key, value), layout)


class RelativeSelfAttention(SelfAttention):
    """Shaw et al. (2018). With d = clip(j - i, ±reach), and tables that the heads share:

    e_ij = q_i (k_j + K[d]) / sqrt(head_dim)        z_i = sum_j softmax(e_i)_j (v_j + V[d])
    """

    def __init__(self, dim: int, heads: int, reach: int, width: int = 0) -> None:
        super().__init__(dim, heads, 0.0, width)
        self.reach = reach
        self.relative_keys = nn.Embedding(2 * reach + 1, self.head_dim)
        self.relative_values = nn.Embedding(2 * reach + 1, self.head_dim)

    def _attend(self, query: Tensor, keys: Keys, layout: Layout) -> Tensor:
        query, key, value = (split_heads(x, self.heads) for x in (query, keys.key, keys.value))
        places = torch.arange(query.size(2), device=query.device)
        distance = (places - places[:, None]).clamp_(-self.reach, self.reach) + self.reach
        distance = distance.expand(*query.shape[:2], -1, -1)  # [batch, heads, i, j]
        query = query * self.head_dim**-0.5
        by_distance = query @ self.relative_keys.weight.T
        if not query.is_cpu:  # a GPU's scatter would round its sum after every term
            by_distance = _widened(by_distance)
        scores = query @ key.mT + by_distance.gather(3, distance)
        weights = masked_softmax(scores, keys.visible)
        shares = torch.zeros_like(by_distance).scatter_add_(3, distance, weights)
        weights, shares = weights.to(query.dtype), shares.to(query.dtype)
        read = weights @ value + shares @ self.relative_values.weight
        return self._join(join_heads(read), layout)


class CrossAttention(Attention):
    def __init__(
        self, dim: int, memory_dim: int, heads: int, dropout: float, width: int = 0
    ) -> None:
        super().__init__(dim, heads, dropout, width)
        self.query = _projections(dim, self.width, 1)
        self.key_value = _projections(memory_dim, self.width, 2)

    def keys(self, memory: Tensor, layout: Layout) -> Keys:
        key, value = self._split(self.key_value(memory), layout, 2)
        return Keys(key, value, layout.visible())

    def forward(self, x: Tensor, layout: Layout, keys: Keys) -> Tensor:
        """[rows, dim] -> [rows, dim]."""
        return self._attend(layout.unpack(self.query(x), -1), keys, layout)

    def weights(self, x: Tensor, layout: Layout, keys: Keys) -> Tensor:
        """[batch, length, memory length]: the attention of `forward`, averaged over heads."""
        query, key = (
            split_heads(_widened(part), self.heads)
            for part in (layout.unpack(self.query(x)), keys.key)
        )
        scores = query @ key.mT / math.sqrt(self.head_dim)
        return masked_softmax(scores.float(), keys.visible).mean(1)
