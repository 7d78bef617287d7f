"""A cheap scorer that proposes the few words which the output layer then scores."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_memfusion.layers.cpu import has_native_bfloat16
from fairseq_memfusion.layers.linear import Linear, linear

_BLOCK = 64  # words
_CPU_CHUNK_SCORES = 2**22  # what stays in the cache while its best are found


def best_columns(scores: Tensor, count: int) -> Tensor:
    """As `scores.topk(count).indices`, in any order, but several times faster on long rows.

    The best columns lie in the blocks with the best maxima, and a maximum is cheap.
    """
    blocks = scores.size(1) // _BLOCK
    if blocks <= count:
        return scores.topk(min(count, scores.size(1)), sorted=False).indices
    # Block i is every `blocks`-th column from i: words of like frequency are spread out.
    whole = blocks * _BLOCK
    best = scores[:, :whole].unflatten(1, (_BLOCK, blocks)).amax(1).topk(count, sorted=False)
    members = torch.arange(0, whole, blocks, device=scores.device)
    rest = torch.arange(whole, scores.size(1), device=scores.device).expand(len(scores), -1)
    columns = torch.cat([(best.indices[:, :, None] + members).flatten(1), rest], 1)
    return columns.gather(1, scores.gather(1, columns).topk(count, sorted=False).indices)


class CandidateBox(nn.Module):
    """scores = B (P [e ; s] + p), through a narrow middle. It changes neither e nor s."""

    def __init__(self, in_dim: int, rank: int, vocabulary_size: int, words: int) -> None:
        super().__init__()
        self.words = words
        self.narrow = Linear(in_dim, rank)
        self.table = nn.Embedding(vocabulary_size, rank)
        nn.init.normal_(self.table.weight, std=rank**-0.5)

    def forward(self, previous: Tensor, state: Tensor) -> Tensor:
        """The last word's embedding and the decoder's state -> [rows, rank]."""
        return self.narrow(torch.cat([previous.to(state.dtype), state], 1).detach())

    def quick_table(self) -> Tensor:
        """B, in half the bytes where that is faster. It ranks words, and gives none its score."""
        table = self.table.weight
        return table.bfloat16() if table.is_cpu and has_native_bfloat16() else table

    def propose(self, previous: Tensor, state: Tensor, table: Tensor) -> Tensor:
        """[rows, words]. `table` is the `quick_table`."""
        queries = self(previous, state).to(table.dtype)
        rows = max(1, _CPU_CHUNK_SCORES // len(table)) if state.is_cpu else len(state)
        return torch.cat([best_columns(linear(q, table), self.words) for q in queries.split(rows)])


def logits_of(words: Tensor, features: Tensor, weight: Tensor) -> Tensor:
    """[rows, words], [rows, dim], [vocabulary, dim] -> [rows, words]."""
    return (features[:, None] @ F.embedding(words, weight).mT)[:, 0]
