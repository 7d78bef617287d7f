"""Turn word vectors into rows that can stand among an embedding table's random ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_memfusion.pretrained.cbow import train_cbow
from fairseq_memfusion.pretrained.table import fit_width
from fairseq_memfusion.text.dictionary import SPECIALS
from fairseq_memfusion.text.vector_file import Vectors

_WIDEST_CBOW = 128  # time grows with the width, and a small corpus cannot fill more
_BORROWED_NOISE = 0.5  # or "The" and "the" would be one word to the model, and to a tied output


class Rows(NamedTuple):
    ids: Tensor  # [count]
    values: Tensor  # [count, dim], each of length one


def rows_from_corpus(sentences: Sequence[Tensor], dim: int, weighted: bool) -> Rows:
    ids, model = train_cbow(sentences, len(SPECIALS), min(dim, _WIDEST_CBOW), weighted)
    return Rows(ids, _spread(model.vectors.detach()[1:], dim))


def rows_from_file(own: Vectors, borrowed: Vectors, symbols: Sequence[str], dim: int) -> Rows:
    vectors = own | borrowed
    found = {index: symbol for index, symbol in enumerate(symbols) if symbol in vectors}
    if not found:
        return Rows(torch.zeros(0, dtype=torch.long), torch.zeros(0, dim))
    values = _spread(torch.from_numpy(np.stack([vectors[s] for s in found.values()])), dim)
    noise = F.normalize(torch.randn(values.shape, generator=torch.Generator().manual_seed(0)))
    is_borrowed = torch.tensor([symbol in borrowed for symbol in found.values()])
    values = F.normalize(values + _BORROWED_NOISE * noise * is_borrowed[:, None])
    return Rows(torch.tensor(list(found)), values)


def _spread(vectors: Tensor, dim: int) -> Tensor:
    """Raw vectors all lean one way, and their lengths follow their words' frequencies. Random
    rows do neither, and a tied output layer would take both for a preference among words."""
    # With the origin as one more point, a lone vector is not centred to nothing.
    points = F.pad(F.normalize(vectors.double()), (0, 0, 0, 1))
    return F.normalize(fit_width(points, dim)[:-1])
