"""Fit pretrained embeddings to a network's width."""

import torch
from torch import Tensor


def fit_width(rows: Tensor, dim: int) -> Tensor:
    """[count, width] -> [count, dim], centred and with a mean square of one."""
    rows = rows.double()
    rows = rows - rows.mean(0)
    width = rows.size(1)
    if dim < width:
        axes = torch.linalg.eigh(rows.T @ rows).eigenvectors.flip(1)[:, :dim]
        # An axis has no sign of its own, and libraries choose differently.
        rows = rows @ (axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign())
    elif dim > width:
        # A fixed rotation keeps every angle and, unlike padding, leaves no column blank.
        noise = torch.randn(dim, width, generator=torch.Generator().manual_seed(0))
        rows = rows @ torch.linalg.qr(noise.double()).Q.T
    return (rows / rows.square().mean().sqrt().clamp(min=1e-12)).float()
