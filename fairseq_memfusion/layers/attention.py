"""Multi-head attention. One code path serves a whole sentence and a single decoding step."""

import math
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from fairseq_memfusion.layers.dot_product import attend, masked_softmax
from fairseq_memfusion.layers.layout import Layout
from fairseq_memfusion.layers.linear import Linear


@dataclass(frozen=True)
class Keys:
    """Projected keys and values, and which of them may be attended to."""

    key: Tensor  # [batch, heads, length, head_dim]
    value: Tensor
    visible: Tensor | None = None  # [batch, 1, 1 or queries, length]; None is all of them

    def select(self, index: Tensor) -> "Keys":
        parts = {name: x.index_select(0, index) for name, x in vars(self).items() if x is not None}
        return replace(self, **parts)


@dataclass
class Beams:
    """Source keys are kept once for each sentence, and shared by its consecutive hypotheses."""

    sentences: int
    width: int = 1

    def reorder(self, order: Tensor) -> Tensor | None:
        """The rows of the source keys that the reordered hypotheses need. None is no change."""
        wanted = order // self.width
        kept, runs = wanted.unique_consecutive(return_counts=True)
        if runs.min() != runs.max():
            kept = wanted
        present = torch.arange(self.sentences, device=order.device)
        self.sentences, self.width = len(kept), len(order) // len(kept)
        return None if torch.equal(kept, present) else kept


@dataclass
class History:
    """What the target positions of one pass can look back on.

    For a whole target that is a causal mask. In step-by-step decoding it is the keys of the
    earlier steps, one entry for each attention that asks.
    """

    visible: Tensor | None = None
    earlier: dict[nn.Module, Keys] = field(default_factory=dict)

    def extend(self, owner: nn.Module, keys: Keys) -> Keys:
        if self.visible is not None:
            return Keys(keys.key, keys.value, self.visible)
        if (old := self.earlier.get(owner)) is not None:
            keys = Keys(torch.cat([old.key, keys.key], 2), torch.cat([old.value, keys.value], 2))
        self.earlier[owner] = keys
        return keys

    def reorder(self, order: Tensor) -> None:
        self.earlier = {owner: keys.select(order) for owner, keys in self.earlier.items()}


class _Attention(nn.Module):
    """out(softmax(Q K^T / sqrt(head_dim)) V), head by head. `width` is that of all the heads."""

    def __init__(self, dim: int, heads: int, dropout: float, width: int = 0) -> None:
        super().__init__()
        self.width = width or dim
        self.heads, self.head_dim, self.dropout = heads, self.width // heads, dropout
        self.out = Linear(self.width, dim)

    def _split(self, rows: Tensor, layout: Layout) -> list[Tensor]:
        """[rows, n dim] -> n of [batch, heads, length, head_dim]."""
        if rows.size(1) == self.width:
            parts = [layout.unpack(rows, self.heads, self.head_dim)]
        else:
            parts = list(layout.unpack(rows, -1, self.heads, self.head_dim).unbind(2))
        return [part.transpose(1, 2) for part in parts]

    def _attend(self, query: Tensor, keys: Keys, layout: Layout) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        return self._join(attend(query, keys.key, keys.value, keys.visible, dropout), layout)

    def _join(self, read: Tensor, layout: Layout) -> Tensor:
        return self.out(layout.pack_cells(read.transpose(1, 2).reshape(-1, self.width)))


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _projections(in_dim: int, dim: int, count: int) -> Linear:
    """`count` projections as one product, each started as fairseq starts its own."""
    fused = Linear(in_dim, count * dim)
    for block in fused.weight.data.chunk(count):
        nn.init.xavier_uniform_(block, gain=1 / math.sqrt(2))
    return fused


class SelfAttention(_Attention):
    def __init__(self, dim: int, heads: int, dropout: float, width: int = 0) -> None:
        super().__init__(dim, heads, dropout, width)
        self.query_key_value = _projections(dim, self.width, 3)

    def forward(self, x: Tensor, layout: Layout, history: History | None = None) -> Tensor:
        """[rows, dim] -> [rows, dim]. With a history, no position sees a later one."""
        query, key, value = self._split(self.query_key_value(x), layout)
        if history is None:
            return self._attend(query, Keys(key, value, layout.visible()), layout)
        return self._attend(query, history.extend(self, Keys(key, value)), layout)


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
        assert keys.visible is not None
        places = torch.arange(query.size(2), device=query.device)
        distance = (places - places[:, None]).clamp_(-self.reach, self.reach) + self.reach
        distance = distance.expand(*query.shape[:2], -1, -1)  # [batch, heads, i, j]
        query = query * self.head_dim**-0.5
        by_distance = query @ self.relative_keys.weight.T
        if not query.is_cpu:  # a GPU's scatter would round its sum after every term
            by_distance = _widened(by_distance)
        scores = query @ keys.key.mT + by_distance.gather(3, distance)
        weights = masked_softmax(scores, keys.visible)
        shares = torch.zeros_like(by_distance).scatter_add_(3, distance, weights)
        weights, shares = weights.to(query.dtype), shares.to(query.dtype)
        return self._join(weights @ keys.value + shares @ self.relative_values.weight, layout)


class CrossAttention(_Attention):
    def __init__(
        self, dim: int, memory_dim: int, heads: int, dropout: float, width: int = 0
    ) -> None:
        super().__init__(dim, heads, dropout, width)
        self.query = _projections(dim, self.width, 1)
        self.key_value = _projections(memory_dim, self.width, 2)

    def keys(self, memory: Tensor, layout: Layout) -> Keys:
        key, value = self._split(self.key_value(memory), layout)
        return Keys(key, value, layout.visible())

    def forward(self, x: Tensor, layout: Layout, keys: Keys) -> Tensor:
        """[rows, dim] -> [rows, dim]."""
        return self._attend(self._queries(x, layout, keys), keys, layout)

    def weights(self, x: Tensor, layout: Layout, keys: Keys) -> Tensor:
        """[batch, length, memory length]: the attention of `forward`, averaged over heads."""
        query, key = _widened(self._queries(x, layout, keys)), _widened(keys.key)
        scores = query @ key.mT / math.sqrt(self.head_dim)
        if keys.visible is not None:
            scores = scores.masked_fill(~keys.visible, -math.inf)
        return scores.float().softmax(-1).mean(1).reshape(*layout.mask.shape, -1)

    def _queries(self, x: Tensor, layout: Layout, keys: Keys) -> Tensor:
        # The beams of a sentence share one set of keys, and ask as if they were its positions.
        (query,) = self._split(self.query(x), layout)
        if len(query) == len(keys.key):
            return query
        by_sentence = query.transpose(1, 2).reshape(len(keys.key), -1, self.heads, self.head_dim)
        return by_sentence.transpose(1, 2)
