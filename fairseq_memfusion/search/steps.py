"""What a search asks of one network or an ensemble, in torch. The graphs are traces of this."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_memfusion.annotator import as_grids
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.layers.layout import Hypotheses
from fairseq_memfusion.models.network import Annotations, Network, State
from fairseq_memfusion.search.beam import UNSCORED, Choices, Source, padded
from fairseq_memfusion.text.dictionary import EOS, PAD


def among_all_words(scores: Tensor, words: Tensor, vocabulary_size: int) -> Tensor:
    return scores.new_full((scores.size(0), vocabulary_size), UNSCORED).scatter(1, words, scores)


def writes_backwards(networks: Sequence[Network | None]) -> bool:
    """Of an ensemble. None is a model of fairseq's own."""
    directions = {bool(network and network.right_to_left) for network in networks}
    if len(directions) > 1:
        raise InputError("an ensemble's models must write in one direction: let the other rerank")
    return directions.pop()


def inputs_of(sources: list[Source], device: torch.device) -> tuple[Tensor, Annotations]:
    """What a network encodes."""
    tokens = torch.from_numpy(padded(sources))
    rows = {key: [s.annotations[key] for s in sources] for key in sources[0].annotations}
    grids = as_grids(rows, list(range(len(sources))), tokens != PAD)
    grids = {key.removeprefix("src_"): x.to(device) for key, x in grids.items()}
    return tokens.to(device), Annotations(**grids)


class Steps(nn.Module):
    """An ensemble's probability is the mean of its networks'."""

    def __init__(self, networks: Sequence[Network], longest_target: int) -> None:
        super().__init__()
        self.networks = list(networks)
        for index, network in enumerate(networks):
            self.add_module(f"network{index or ''}", network)
        self.longest_target, self.right_to_left = longest_target, writes_backwards(networks)
        self.vocabulary_size = len(networks[0].output_weight)
        self.columns = (len(networks) == 1 and networks[0].words_a_step) or self.vocabulary_size
        self.traceable = all(network.traceable for network in networks)
        self.eval()

    def begin(self, source: Tensor, annotations: Annotations) -> list[State]:
        return [network.start(network.encode(source, annotations)) for network in self.networks]

    def step(
        self,
        states: list[State],
        tokens: Tensor,
        parents: Tensor,
        best: int,
        alive: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """Add `tokens` to the hypotheses `parents`. All are [sentences, hypotheses].

        For each: the log-probabilities of its `best` next words, those words, and the end mark's.
        A hypothesis that is not `alive` costs little, and gets values of no meaning.
        """
        layout, each = Hypotheses(tokens, alive), []
        for network, state in zip(self.networks, states, strict=True):
            state.follow(parents)
            each.append((network.step(tokens, layout, state).float().log_softmax(1), state.words))
        scores, words = each[0]
        if each[1:]:
            size = self.vocabulary_size
            whole = [x if few is None else among_all_words(x, few, size) for x, few in each]
            scores, words = torch.stack(whole).logsumexp(0) - math.log(len(each)), None
        best_scores, columns = scores.topk(best)
        found = best_scores, columns, scores[:, EOS : EOS + 1]
        if words is not None:
            end = torch.where(words == EOS, scores, UNSCORED).amax(1, keepdim=True)
            found = best_scores, words.gather(1, columns), end
        return tuple(map(layout.unpack, found))

    def keep(self, states: list[State], sentences: Tensor) -> None:
        for state in states:
            state.keep(sentences)


class TorchEngine:
    """Takes the steps as they are written, on any device and in any precision."""

    workers = 1  # torch has its own threads

    def __init__(self, steps: Steps, wants_attention: bool = False) -> None:
        self.steps, self.wants_attention = steps, wants_attention
        self.longest_target, self.columns = steps.longest_target, steps.columns
        self.right_to_left = steps.right_to_left
        self.device = steps.networks[0].output_weight.device
        self.batch_tokens = 4096 if self.device.type == "cpu" else 32_768

    @torch.no_grad()
    def begin(self, sources: list[Source]) -> list[State]:
        states = self.steps.begin(*inputs_of(sources, self.device))
        for state in states:
            state.wants_attention = self.wants_attention
        return states

    @torch.no_grad()
    def step(
        self,
        state: list[State],
        tokens: np.ndarray,
        parents: np.ndarray,
        best: int,
        alive: np.ndarray | None = None,
    ) -> Choices:
        """Pruned hypotheses are worked out too: counting the others would stall a GPU."""
        inputs = torch.from_numpy(np.stack([tokens, parents])).to(self.device)
        found = self.steps.step(state, inputs[0], inputs[1], best)
        scores, words, end = (x.cpu().numpy() for x in found)
        weights = [one.attention for one in state if one.attention is not None]
        return scores, words, end, torch.stack(weights).mean(0).cpu().numpy() if weights else None

    @torch.no_grad()
    def keep(self, state: list[State], sentences: np.ndarray) -> None:
        self.steps.keep(state, torch.from_numpy(sentences).to(self.device))
