"""Dropout with cheap masks."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@lru_cache(maxsize=16)
def _mask_pool(p: float, size: int, dtype: torch.dtype) -> Tensor:
    # A generator of its own: a resumed run must draw the same masks as an unbroken one.
    pool = torch.empty(size, dtype=dtype)
    return pool.bernoulli_(1 - p, generator=torch.Generator().manual_seed(0)).div_(1 - p)


class Dropout(nn.Module):
    """On a CPU, drawing a mask costs more than a small layer does. So each mask is a window, at
    a random offset, on one long pool of draws."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """dropout(x) + residual."""
        if self.training and self.p > 0:
            if x.is_cpu:
                mask = self._mask(x)
                return x * mask if residual is None else torch.addcmul(residual, x, mask)
            x = F.dropout(x, self.p)
        return x if residual is None else x + residual

    def _mask(self, x: Tensor) -> Tensor:
        count = x.numel()
        pool = _mask_pool(self.p, max(2**20, 2 << count.bit_length()), x.dtype)
        start = int(torch.randint(len(pool) - count, ()))
        return pool[start : start + count].view(x.shape)
