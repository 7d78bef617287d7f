"""Word vectors from a corpus: CBOW with negative sampling, plain or position-weighted."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WINDOW = 5  # tokens on each side
LEAST_USES = 5  # a rarer word would get little but noise
GAP = 0  # in a window: no word, or one that gets no vector
_NEGATIVES = 10
_GROUP = 16  # predictions share their negatives, which makes scoring them a matrix product
_COMMON = 1e-3  # a word with a larger share of the text is predicted less often than it occurs
_EPOCHS = 8
_MOST_PREDICTIONS = 6_000_000  # bounds the time on a large corpus
_LEAST_STEPS, _USUAL_STEPS, _LEAST_GROUPS = 600, 1000, 16
_RATE = 0.02


class Cbow(nn.Module):
    """For a word w with the words c_p at offsets p, and noise words n:

        h = mean over p of a_p v[c_p]
        loss = -log sigmoid(h . u[w]) - sum over n of log sigmoid(-h . u[n])

    Plain CBOW keeps every a_p at one, and position-weighted CBOW learns them.
    """

    def __init__(self, words: int, dim: int, weighted: bool, random: torch.Generator) -> None:
        super().__init__()
        self.vectors = nn.Parameter(torch.randn(words, dim, generator=random) / dim)
        self.outputs = nn.Parameter(torch.zeros(words, dim))
        self.offset_weights = nn.Parameter(torch.ones(2 * WINDOW), requires_grad=weighted)

    def forward(self, windows: Tensor, words: Tensor, noise: Tensor) -> Tensor:
        """[groups, n, 2 * WINDOW], [groups, n], [groups, negatives] -> the mean loss."""
        windows = windows.flatten(0, 1)
        present = windows != GAP
        shares = self.offset_weights * present / present.sum(1, keepdim=True).clamp(min=1)
        hidden = F.embedding_bag(windows, self.vectors, mode="sum", per_sample_weights=shares)
        hidden = hidden.unflatten(0, words.shape)
        outputs = F.embedding(torch.cat([words, noise], 1), self.outputs)
        right, wrong = outputs.split([words.size(1), noise.size(1)], 1)
        scores = F.logsigmoid((hidden * right).sum(2)) + F.logsigmoid(-hidden @ wrong.mT).sum(2)
        return -scores.mean()


def train_cbow(
    sentences: Sequence[Tensor], first_word: int, dim: int, weighted: bool
) -> tuple[Tensor, Cbow]:
    """The ids that got a vector, and the model, in which they are the rows after `GAP`.

    Ids below `first_word` are not words. The result depends on nothing but the arguments.
    """
    margin = torch.full((WINDOW,), GAP)  # so that no window reaches the next sentence
    text = torch.cat([margin, *(part for sentence in sentences for part in (sentence, margin))])
    uses = text.bincount()
    uses[:first_word] = 0
    ids = (uses >= LEAST_USES).nonzero()[:, 0]
    rows = torch.full_like(uses, GAP)
    rows[ids] = torch.arange(1, len(ids) + 1)
    random = torch.Generator().manual_seed(0)
    model = Cbow(len(ids) + 1, dim, weighted, random)
    if len(ids):
        _fit(model, rows[text], F.pad(uses[ids], (1, 0)).double(), random)
    return ids, model


@torch.enable_grad()
def _fit(model: Cbow, text: Tensor, uses: Tensor, random: torch.Generator) -> None:
    # word2vec deletes common words from the text. Here they stay in windows, so offsets are true.
    chances = (_COMMON * uses.sum() / uses).sqrt().clamp(max=1).where(uses > 0, 0)
    places, noise = chances[text].cumsum(0), uses.pow(0.75).cumsum(0)
    predictions = min(int(_EPOCHS * places[-1]), _MOST_PREDICTIONS)
    groups = max(predictions // (_USUAL_STEPS * _GROUP), _LEAST_GROUPS)
    steps = max(predictions // (groups * _GROUP), _LEAST_STEPS)
    offsets = torch.tensor([offset for offset in range(-WINDOW, WINDOW + 1) if offset])
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = _RATE * (1 - step / steps)
        at = _draw(places, (groups, _GROUP), random)
        negatives = _draw(noise, (groups, _NEGATIVES), random)
        model(text[at[..., None] + offsets], text[at], negatives).backward()
        optimizer.step()
        optimizer.zero_grad()


def _draw(cumulative: Tensor, shape: tuple[int, int], random: torch.Generator) -> Tensor:
    """Indices, by their weights. `torch.multinomial` would add those up again at every call."""
    points = torch.rand(shape, generator=random, dtype=cumulative.dtype) * cumulative[-1]
    return torch.searchsorted(cumulative, points, right=True)
