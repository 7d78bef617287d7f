"""A learned blend of two vectors."""

import torch
from torch import Tensor

from fairseq_memfusion.layers.linear import Linear


class Gate(Linear):
    """y a + (1 - y) b, where y = sigmoid(W [a ; b] + c) has one value for each feature."""

    def __init__(self, dim: int) -> None:
        super().__init__(2 * dim, dim)

    def blend(self, a: Tensor, b: Tensor) -> Tensor:
        share = self(torch.cat([a, b], dim=1)).sigmoid()
        return torch.lerp(b, a, share.to(a.dtype))  # under --amp, a norm's output is float32
