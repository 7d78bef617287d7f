"""Weighs, masks and removes a network's attention heads from outside, so that no layer knows."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.layers.attention import Attention, CrossAttention
from fairseq_memfusion.models.network import Network

_OVER_THE_SOURCE = ("source_attention.attention", "pruned_attention.attention")


class Heads:
    """A mask has a number for each head of each block, by which that head's output is scaled."""

    def __init__(self, network: Network) -> None:
        blocks = {n: m for n, m in network.named_modules() if isinstance(m, Attention)}
        if not blocks:
            raise InputError("this model has no attention heads: Transformers and nseq2seq have")
        self._blocks = list(blocks.values())
        self.names = [
            (name.removesuffix(".attention"), head)
            for name, block in blocks.items()
            for head in range(block.heads)
        ]

    def __len__(self) -> int:
        return len(self.names)

    def _parts(self, mask: Tensor) -> Iterator[tuple[Attention, Tensor]]:
        parts = mask.to(self._blocks[0].out.weight.device).split(
            [b.heads for b in self._blocks], -1
        )
        return zip(self._blocks, parts, strict=True)

    @contextmanager
    def masked(self, mask: Tensor) -> Iterator[None]:
        """`mask` is [heads], or [batch, heads] for whole targets."""
        with ExitStack() as hooks:
            for block, part in self._parts(mask):
                scale = _Scale(part)
                hooks.enter_context(block.register_forward_pre_hook(scale.lay_out))
                hooks.enter_context(block.out.register_forward_pre_hook(scale.apply))
            yield

    @contextmanager
    def removed(self, mask: Tensor) -> Iterator[None]:
        """As `masked`, but in the weights, which is all that traced graphs take anew."""
        kept = [block.out.weight.detach().clone() for block in self._blocks]
        try:
            for block, part in self._parts(mask):
                block.out.weight.data.mul_(part.repeat_interleave(block.head_dim))
            yield
        finally:
            for block, weight in zip(self._blocks, kept, strict=True):
                block.out.weight.data.copy_(weight)

    def importance(self, loss_of: Callable[[], Tensor], sentences: int) -> Tensor:
        """[heads]: |d loss / d mask| of each of a batch's sentences, summed."""
        device = self._blocks[0].out.weight.device
        mask = torch.ones(sentences, len(self), device=device, requires_grad=True)
        with torch.enable_grad(), self.masked(mask):
            return torch.autograd.grad(loss_of(), mask)[0].abs().sum(0)

    def without(self, heads: Tensor) -> Tensor:
        """The mask that shuts these."""
        return torch.ones(len(self), device=heads.device).index_fill_(0, heads, 0)


class _Scale:
    def __init__(self, mask: Tensor) -> None:
        self._mask = self._rows = mask

    def lay_out(self, _: Any, inputs: tuple[Any, ...]) -> None:
        if self._mask.ndim == 2:
            layout = inputs[1]
            self._rows = layout.pack(self._mask[:, None].expand(*layout.mask.shape, -1))

    def apply(self, _: Any, inputs: tuple[Tensor]) -> Tensor:
        (read,) = inputs  # [rows, heads head_dim]
        by_head = read.unflatten(1, (self._rows.size(-1), -1))
        return (by_head * self._rows[..., None].to(read.dtype)).flatten(1)


def led_by_each_head(network: Network) -> list[Network]:
    """For each head of the last attention over the source, a network in which all heads there
    look where that one does. They share every other weight with this one."""
    names = [name for name, _ in network.named_modules() if name.endswith(_OVER_THE_SOURCE)]
    if not names:
        raise InputError("this model has no attention heads over the source to lead a translation")
    last = network.get_submodule(names[-1])
    assert isinstance(last, CrossAttention)
    own, networks = set(last.parameters()), []
    for head in range(last.heads):
        shared = {id(x): x for x in (*network.parameters(), *network.buffers()) if x not in own}
        networks.append(led := copy.deepcopy(network, shared))
        for name, weight in led.get_submodule(names[-1]).named_parameters():
            if name.startswith(("query.", "key_value.")):  # the keys' rows come first
                by_head = weight.data[: last.width].unflatten(0, (last.heads, -1))
                by_head.copy_(by_head[head].clone())
    return networks
