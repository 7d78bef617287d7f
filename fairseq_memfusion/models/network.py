"""The interface that every network offers: encode, score a whole target, take one step."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor, nn

from fairseq_memfusion.layers.layout import Layout, Memory
from fairseq_memfusion.layers.linear import linear
from fairseq_memfusion.layers.loss import smoothed_cross_entropy


def option(default: Any, help: str, choices: tuple[str, ...] | None = None) -> Any:
    """A setting of a network. It becomes a fairseq flag and a Hydra key of the same name."""
    return field(default=default, metadata={"help": help, "choices": choices})


@dataclass(frozen=True)
class Vocabularies:
    source_size: int
    target_size: int
    pad: int


@dataclass(frozen=True)
class Encoded:
    """All that a decoder needs to know of a batch of sources."""

    memories: tuple[Memory, ...]

    def select(self, sentences: Tensor) -> "Encoded":
        return Encoded(tuple(memory.select(sentences) for memory in self.memories))


class State(Protocol):
    """What step-by-step decoding carries from one step to the next."""

    wants_attention: bool
    attention: Tensor | None  # [hypotheses, source length], of the last step

    def reorder(self, order: Tensor) -> None:
        """Make hypothesis i what hypothesis order[i] was. Any may be repeated or left out."""


class Network(nn.Module):
    """Token tensors are [batch, length], padded on either side."""

    output_weight: Tensor  # [target vocabulary, dim]
    needs_document_counts = False

    def __init__(self, vocabularies: Vocabularies) -> None:
        super().__init__()
        self.pad = vocabularies.pad

    def encode(self, source: Tensor) -> Encoded:
        raise NotImplementedError

    def features(self, previous: Tensor, layout: Layout, encoded: Encoded) -> Tensor:
        """[rows, dim]: what the output layer reads at each target position."""
        raise NotImplementedError

    def start(self, encoded: Encoded) -> State:
        """The state before the first step, with one hypothesis for each sentence."""
        raise NotImplementedError

    def step(self, tokens: Tensor, state: Any) -> Tensor:
        """Each hypothesis's last token -> logits [hypotheses, vocabulary]. Advances the state."""
        raise NotImplementedError

    def set_document_counts(self, counts: Tensor) -> None:
        """Take the number of training sentences that each source token occurs in."""
        raise NotImplementedError

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The matrices that map features to features: no embeddings and no output layer."""
        tables = [m.weight for m in self.modules() if isinstance(m, nn.Embedding)]
        outer = {id(table) for table in (*tables, self.output_weight)}
        return [p for p in self.parameters() if p.ndim == 2 and id(p) not in outer]

    def logits(self, previous: Tensor, encoded: Encoded) -> Tensor:
        """[batch, length, vocabulary]."""
        layout = Layout(previous != self.pad)
        features = layout.unpack(self.features(previous, layout, encoded))
        return linear(features.flatten(0, 1), self.output_weight).unflatten(0, previous.shape)

    def loss(
        self, previous: Tensor, encoded: Encoded, target: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        """The summed label-smoothed loss and negative log-likelihood, without the full logits."""
        layout = Layout(previous != self.pad)
        features = self.features(previous, layout, encoded)
        target, counted = layout.pack(target), layout.pack(target != self.pad)
        return smoothed_cross_entropy(features, self.output_weight, target, counted, smoothing)
