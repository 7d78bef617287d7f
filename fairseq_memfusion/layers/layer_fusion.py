"""Ways to make one output of a stack's layer outputs H_1 ... H_L."""

import torch
from torch import Tensor, nn

from fairseq_memfusion.layers.linear import Linear


class LayerFusion(nn.Module):
    """L of [rows, dim] -> [rows, dim]."""

    def __init__(self, dim: int, layers: int) -> None:
        super().__init__()

    def forward(self, outputs: list[Tensor]) -> Tensor:
        raise NotImplementedError


class LastLayer(LayerFusion):
    """H_L: the usual Transformer."""

    def forward(self, outputs: list[Tensor]) -> Tensor:
        return outputs[-1]


class LayerMean(LayerFusion):
    """(H_1 + ... + H_L) / L."""

    def forward(self, outputs: list[Tensor]) -> Tensor:
        return torch.stack(outputs).mean(0)


class LayerLinear(LayerFusion):
    """W [H_1 ; ... ; H_L] + b, which starts as the mean."""

    def __init__(self, dim: int, layers: int) -> None:
        super().__init__(dim, layers)
        self.merge = Linear(layers * dim, dim)
        self.merge.weight.data.copy_(torch.eye(dim).repeat(1, layers) / layers)

    def forward(self, outputs: list[Tensor]) -> Tensor:
        return self.merge(torch.cat(outputs, dim=1))


class LayerGate(LayerFusion):
    """sum_l y_l H_l. For each feature, y is the softmax over layers of W_l H_l + b_l."""

    def __init__(self, dim: int, layers: int) -> None:
        super().__init__(dim, layers)
        self.gates = nn.ModuleList(Linear(dim, dim) for _ in range(layers))

    def forward(self, outputs: list[Tensor]) -> Tensor:
        scores = torch.stack([gate(h) for gate, h in zip(self.gates, outputs, strict=True)])
        return (scores.softmax(0) * torch.stack(outputs)).sum(0)


class LayerWeightedSum(LayerFusion):
    """sum_l softmax(w)_l H_l, with one learned number for each layer."""

    def __init__(self, dim: int, layers: int) -> None:
        super().__init__(dim, layers)
        self.scores = nn.Parameter(torch.zeros(layers))

    def forward(self, outputs: list[Tensor]) -> Tensor:
        shares = self.scores.softmax(0).to(outputs[0].dtype)
        return (shares[:, None, None] * torch.stack(outputs)).sum(0)


LAYER_FUSIONS: dict[str, type[LayerFusion]] = {
    "none": LastLayer,
    "mean": LayerMean,
    "linear": LayerLinear,
    "gate": LayerGate,
}
