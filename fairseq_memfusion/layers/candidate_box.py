"""A cheap scorer that proposes the few words which the output layer then scores."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_memfusion.layers.cpu import runs_on_cpu
from fairseq_memfusion.layers.linear import Linear, linear

_BLOCK = 64  # words
_CPU_CHUNK_SCORES = 2**22  # what stays in the cache while its best are found


def best_columns(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(count).indices`, in any order, and the log-odds [rows, 1] of the other columns
    against them under a softmax.

    The best columns lie in the blocks with the best maxima, and a maximum is cheap. In the odds,
    each other block counts as its maximum alone.
    """
    columns, device = int(scores.size(1)), scores.device
    blocks = columns // _BLOCK
    if blocks <= count:
        return _likeliest(scores.softmax(1, torch.float32), count)
    # Block i is every `blocks`-th column from i: words of like frequency are spread out.
    whole = blocks * _BLOCK
    maxima = scores[:, :whole].unflatten(1, (_BLOCK, blocks)).amax(1)
    best_blocks = maxima.topk(count, sorted=False).indices
    members = best_blocks[:, :, None] + torch.arange(0, whole, blocks, device=device)
    rest = torch.arange(whole, columns, device=device).expand(scores.size(0), -1)
    near = torch.cat([members.flatten(1), rest], 1)
    seen = torch.cat([scores.gather(1, near), maxima.scatter_(1, best_blocks, -math.inf)], 1)
    places, odds = _likeliest(seen.softmax(1, torch.float32)[:, : near.size(1)], count)
    return near.gather(1, places), odds


def _likeliest(probabilities: Tensor, count: int) -> tuple[Tensor, Tensor]:
    best = probabilities.topk(count, sorted=False)
    return best.indices, -best.values.sum(1, keepdim=True).logit(1e-6)


class CandidateBox(nn.Module):
    """scores = B (P [e ; s] + p), through a narrow middle. It changes neither e nor s."""

    def __init__(self, in_dim: int, rank: int, vocabulary_size: int, words: int) -> None:
        super().__init__()
        self.words = min(words, vocabulary_size)
        self.narrow = Linear(in_dim, rank)
        self.table = nn.Embedding(vocabulary_size, rank)
        nn.init.normal_(self.table.weight, std=rank**-0.5)

    def forward(self, previous: Tensor, state: Tensor) -> Tensor:
        """The last word's embedding and the decoder's state -> [rows, rank]."""
        return self.narrow(torch.cat([previous.to(state.dtype), state], 1).detach())

    def propose(self, previous: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The `best_columns` of the scores."""
        queries, table = self(previous, state), self.table.weight
        rows = max(1, _CPU_CHUNK_SCORES // self.table.num_embeddings)
        parts = queries.split(rows) if runs_on_cpu(queries) else [queries]
        chunks = (best_columns(linear(part, table), self.words) for part in parts)
        words, odds = zip(*chunks, strict=True)
        return torch.cat(words), torch.cat(odds)


def logits_of(words: Tensor, odds: Tensor, features: Tensor, weight: Tensor) -> Tensor:
    """[rows, words + 1]: the words' logits, then one that stands for all other words.

    Without that one, a box of poor words would look as sure as a box of good ones.
    """
    logits = (features[:, None] @ F.embedding(words, weight).mT)[:, 0]
    return torch.cat([logits.log_softmax(1, torch.float32), odds], 1)
