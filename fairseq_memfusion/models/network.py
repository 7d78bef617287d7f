"""The interface that every network offers: encode, score a whole target, take one step."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from fairseq_memfusion.layers.layout import Hypotheses, Layout, Memory
from fairseq_memfusion.layers.linear import linear
from fairseq_memfusion.layers.loss import divergence, smoothed_cross_entropy
from fairseq_memfusion.layers.order import reordered, reversal


@dataclass(frozen=True)
class Vocabularies:
    source_size: int
    target_size: int
    pad: int
    eos: int
    tags: int = 0  # parts of speech
    vector_dim: int = 0  # of the source's contextual vectors


@dataclass(frozen=True)
class Annotations:
    """What is known of each source token besides its id, padded as the tokens are."""

    analysis: Tensor | None = None  # [batch, length, 3]: tag, word and head; see text/analysis.py
    vectors: Tensor | None = None  # [batch, length, vector_dim]


@dataclass(frozen=True)
class Encoded:
    """All that a decoder needs to know of a batch of sources."""

    memories: tuple[Memory, ...]

    def select(self, sentences: Tensor) -> "Encoded":
        return Encoded(tuple(memory.select(sentences) for memory in self.memories))


class State(Protocol):
    """What step-by-step decoding carries from one step to the next: a dataclass of tensors.

    Every sentence has as many hypotheses, and they are numbered sentence by sentence.
    """

    wants_attention: bool
    attention: Tensor | None  # [hypotheses, source length], of the last step
    words: Tensor | None  # [hypotheses, few], where the last step scored only these

    def follow(self, parents: Tensor) -> None:
        """[sentences, hypotheses]: the number of the hypothesis that each new one continues."""

    def keep(self, sentences: Tensor) -> None:
        """Go on with these sentences, of which any may be repeated, and let go of the rest."""


class Network(nn.Module):
    """Token tensors are [batch, length], padded on either side."""

    output_weight: Tensor  # [target vocabulary, dim]
    right_to_left = False  # `step` then goes backwards. Whole targets stay in reading order
    needs_document_counts = False
    has_attention = True
    traceable = True  # whether it reads tokens alone, and no Python loop depends on their number
    words_a_step = 0  # how many words a step scores. 0 is all, and can be set on any network

    def __init__(self, vocabularies: Vocabularies) -> None:
        super().__init__()
        self.pad, self.eos = vocabularies.pad, vocabularies.eos

    def encode(self, source: Tensor, annotations: Annotations) -> Encoded:
        raise NotImplementedError

    def features(self, previous: Tensor, layout: Layout, encoded: Encoded) -> Tensor:
        """[rows, dim]: what the output layer reads at each target position."""
        raise NotImplementedError

    def start(self, encoded: Encoded) -> State:
        """The state before the first step, with one hypothesis for each sentence."""
        raise NotImplementedError

    def step(self, tokens: Tensor, layout: Hypotheses, state: Any) -> Tensor:
        """Each one's last token, [sentences, hypotheses] -> [rows, words]: the logits of every
        word, or of the state's `words`."""
        raise NotImplementedError

    def side_outputs(self, previous: Tensor, features: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The features and weights of further output layers that learn the same targets."""
        return []

    def validation_counts(self, previous: Tensor, encoded: Encoded) -> dict[str, Tensor]:
        """Named counts of target positions, to be reported as percentages."""
        raise NotImplementedError

    def load_pretrained(self, target_symbols: list[str]) -> None:
        """Called on a network that is about to be trained, and not on one that is loaded."""

    def set_document_counts(self, counts: Tensor) -> None:
        """Take the number of training sentences that each source token occurs in."""
        raise NotImplementedError

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The matrices that map features to features: no embeddings and no output layer."""
        tables = [m.weight for m in self.modules() if isinstance(m, nn.Embedding)]
        outer = {id(table) for table in (*tables, self.output_weight)}
        return [p for p in self.parameters() if p.ndim == 2 and id(p) not in outer]

    def logits(self, previous: Tensor, encoded: Encoded) -> list[Tensor]:
        """[batch, length, vocabulary]. In training, those of the side outputs follow."""
        layout = Layout(previous != self.pad)
        return [
            linear(layout.unpack(features).flatten(0, 1), weight).unflatten(0, previous.shape)
            for features, weight in self._outputs(previous, layout, encoded)
        ]

    def loss(
        self,
        previous: Tensor,
        encoded: Encoded,
        target: Tensor,
        smoothing: float,
        weights: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The summed label-smoothed loss and negative log-likelihood, without the full logits.
        `weights` has one for each sentence."""
        layout = Layout(previous != self.pad)
        target, counted = layout.pack(target), layout.pack(self._counted(target, weights))
        return _summed(self._outputs(previous, layout, encoded), target, counted, smoothing)

    def paired_loss(
        self,
        previous: Tensor,
        passes: list[Encoded],
        target: Tensor,
        smoothing: float,
        weights: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The mean `loss` of two passes over one batch, and how far their predictions diverge."""
        layout = Layout(previous != self.pad)
        target, counted = layout.pack(target), layout.pack(self._counted(target, weights))
        one, other = (self._outputs(previous, layout, encoded) for encoded in passes)
        losses = zip(*(_summed(x, target, counted, smoothing) for x in (one, other)), strict=True)
        loss, nll = (torch.stack(both).mean() for both in losses)
        return loss, nll, divergence(one[0][0], other[0][0], self.output_weight, counted)

    def as_written(self, previous: Tensor) -> Tensor:
        """What `features` takes."""
        order = reversal(previous, self.pad, self.eos) if self.right_to_left else None
        return reordered(previous, order)

    def _counted(self, target: Tensor, weights: Tensor | None) -> Tensor:
        return target != self.pad if weights is None else (target != self.pad) * weights[:, None]

    def _outputs(
        self, previous: Tensor, layout: Layout, encoded: Encoded
    ) -> list[tuple[Tensor, Tensor]]:
        previous = self.as_written(previous)
        features = self.features(previous, layout, encoded)
        sides = self.side_outputs(layout.pack(previous), features) if self.training else []
        outputs = [(features, self.output_weight), *sides]
        if not self.right_to_left:
            return outputs
        order = reversal(previous.roll(-1, 1), self.pad, self.eos)  # of the words that it predicts
        return [(layout.pack(reordered(layout.unpack(x), order)), w) for x, w in outputs]


def _summed(
    outputs: list[tuple[Tensor, Tensor]], target: Tensor, counted: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    (loss, nll), *sides = (
        smoothed_cross_entropy(features, weight, target, counted, smoothing)
        for features, weight in outputs
    )
    return with_gradients_of(loss, [side for side, _ in sides]), nll


def with_gradients_of(value: Tensor, others: list[Tensor]) -> Tensor:
    """The same value. Whatever gradient it gets, the others get too."""
    return sum((other - other.detach() for other in others), value)
