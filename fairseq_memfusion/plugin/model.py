"""The one adapter that makes any network a fairseq model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.models import FairseqEncoder, FairseqEncoderDecoderModel, FairseqIncrementalDecoder
from torch import Tensor

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.layers.layout import Hypotheses
from fairseq_memfusion.models.network import Annotations, Encoded, Network, State, with_gradients_of
from fairseq_memfusion.search.beam import TIDY_AFTER
from fairseq_memfusion.search.steps import among_all_words
from fairseq_memfusion.text.slots import TERM_END

CHECKPOINT_FORMAT = 1
# fairseq copies this attribute of a parameter to its float32 twin under --fp16.
MATRIX_GROUP = "hidden_matrix"
_OTHER_INPUT = {
    "tags": "other part-of-speech tags than this data folder has",
    "bert": "another BERT than --source-bert names now",
}


@dataclass(frozen=True)
class EncoderOut:
    """fairseq reorders this at every step, so only the sentence numbers are moved."""

    encoded: Encoded
    sentences: Tensor | None = None


@dataclass
class Beams:
    """fairseq numbers the hypotheses straight through, and a state keeps them by sentence."""

    state: State
    sentences: int
    width: int = 1
    untidy: int = 0

    def reorder(self, order: Tensor) -> None:
        wanted = order // self.width
        kept, runs = wanted.unique_consecutive(return_counts=True)
        if runs.min() != runs.max():
            kept = wanted
        self.untidy += self.width
        numbers = torch.arange(len(kept), device=order.device)
        if self.untidy >= TIDY_AFTER or len(kept) != self.sentences or not kept.equal(numbers):
            self.state.keep(kept)
            self.untidy = 0
        self.state.follow((order % self.width).view(len(kept), -1) + numbers[:, None] * self.width)
        self.sentences, self.width = len(kept), len(order) // len(kept)


class Encoder(FairseqEncoder):
    def __init__(self, network: Network, dictionary: Any, max_length: int) -> None:
        super().__init__(dictionary)
        self.__dict__["network"] = network  # not as a child: the model owns the weights
        self.max_length = max_length

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None = None,
        src_analysis: Tensor | None = None,
        src_vectors: Tensor | None = None,
    ) -> EncoderOut:
        return EncoderOut(self.network.encode(src_tokens, Annotations(src_analysis, src_vectors)))

    def reorder_encoder_out(self, encoder_out: EncoderOut, new_order: Tensor) -> EncoderOut:
        sentences = new_order if encoder_out.sentences is None else encoder_out.sentences[new_order]
        return EncoderOut(encoder_out.encoded, sentences)

    def max_positions(self) -> int:
        return self.max_length


class Decoder(FairseqIncrementalDecoder):
    def __init__(self, network: Network, dictionary: Any, max_length: int) -> None:
        super().__init__(dictionary)
        self.__dict__["network"] = network
        self.max_length = max_length
        self.wants_attention = False

    def forward(
        self, prev_output_tokens: Tensor, encoder_out: EncoderOut, incremental_state: Any = None
    ) -> tuple[Tensor, dict[str, Any]]:
        encoded, sentences = encoder_out.encoded, encoder_out.sentences
        if incremental_state is None:
            encoded = encoded if sentences is None else encoded.select(sentences)
            logits, *sides = self.network.logits(prev_output_tokens, encoded)
            return logits, {"attn": None, "sides": sides}

        beams: Beams | None = self.get_incremental_state(incremental_state, "beams")
        if beams is None:
            beams = Beams(self.network.start(encoded), len(encoded.memories[0].layout.mask))
            beams.state.wants_attention = self.wants_attention
            if sentences is not None:
                beams.reorder(sentences)
            self.set_incremental_state(incremental_state, "beams", beams)
        state = beams.state
        tokens = prev_output_tokens[:, -1].view(beams.sentences, -1)
        logits = self.network.step(tokens, Hypotheses(tokens), state)
        attention = None if state.attention is None else state.attention[:, None]
        return logits[:, None], {"attn": attention, "words": state.words}

    def get_normalized_probs(self, net_output: Any, log_probs: bool, sample: Any = None) -> Tensor:
        logits, extra = net_output[0], net_output[1] or {}
        # A cross entropy's gradient for a log-probability is the same whatever its value. So
        # fairseq's own criterions train each side output too, just as if it were the only one.
        sides = [side.float().log_softmax(-1) for side in extra.get("sides", ())]
        scores = with_gradients_of(logits.log_softmax(-1, dtype=torch.float32), sides)
        if (words := extra.get("words")) is not None:
            scores = among_all_words(scores[:, 0], words, len(self.dictionary))[:, None]
        return scores if log_probs else scores.exp()

    def reorder_incremental_state(self, incremental_state: Any, new_order: Tensor) -> None:
        if (beams := self.get_incremental_state(incremental_state, "beams")) is not None:
            beams.reorder(new_order)

    def make_generation_fast_(self, need_attn: Any = False, **kwargs: Any) -> None:
        if need_attn and not self.network.has_attention:
            raise InputError("this model has no attention to align by: leave out --print-alignment")
        self.wants_attention = bool(need_attn)

    def max_positions(self) -> int:
        return self.max_length


def count_documents(task: Any) -> Tensor:
    """For each source token, the number of training sentences that hold it."""
    counts = torch.zeros(len(task.source_dictionary), dtype=torch.long)
    sources = task.dataset(task.cfg.train_subset).src
    for index in range(len(sources)):
        counts[sources[index].long()] += 1  # a repeated token is assigned once
    if TERM_END in task.source_dictionary:  # it is in no plain sentence, but is no key word
        counts[task.source_dictionary.index(TERM_END)] = len(sources)
    return counts


class NetworkModel(FairseqEncoderDecoderModel):
    def __init__(
        self,
        network: Network,
        task: Any,
        max_lengths: tuple[int, int],
        identities: dict[str, Tensor],
    ) -> None:
        super().__init__(
            Encoder(network, task.source_dictionary, max_lengths[0]),
            Decoder(network, task.target_dictionary, max_lengths[1]),
        )
        self.network = network
        self.side_network: Network | None = None  # shares the encoder, and serves only in training
        self.register_buffer("format_version", torch.tensor(CHECKPOINT_FORMAT))
        for name, identity in identities.items():
            self.register_buffer(f"{name}_identity", identity)
        for matrix in network.hidden_matrices():
            vars(matrix)["param_group"] = MATRIX_GROUP
        # fairseq builds the model before it loads the training data, so counting has to wait.
        self._count_documents: Callable[[], Tensor] | None = None
        if network.needs_document_counts:
            self._count_documents = lambda: count_documents(task)

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor,
        target: Tensor | None = None,
        label_smoothing: float = 0.0,
        r_drop: float = 0.0,
        weights: Tensor | None = None,
        network: Network | None = None,
        **annotations: Tensor,
    ) -> tuple[Tensor, Any]:
        """Logits, as fairseq's criterions expect. With a target, the loss and the NLL instead:
        those of the `side_network`, if that is given as `network`."""
        if self.training and self._count_documents:
            self.network.set_document_counts(self._count_documents())
            self._count_documents = None
        encoder_out = self.encoder(src_tokens, **annotations)
        if target is None:
            return self.decoder(prev_output_tokens, encoder_out)
        network = network or self.network
        if r_drop and self.training:
            passes = [encoder_out.encoded, self.encoder(src_tokens, **annotations).encoded]
            loss, nll, apart = network.paired_loss(
                prev_output_tokens, passes, target, label_smoothing, weights
            )
            return loss + r_drop / 2 * apart, nll  # half the paper's, which sums the two passes
        return network.loss(
            prev_output_tokens, encoder_out.encoded, target, label_smoothing, weights
        )

    def validation_counts(self, prev_output_tokens: Tensor, **source: Tensor) -> dict[str, Tensor]:
        if not self.network.words_a_step:
            return {}
        return self.network.validation_counts(prev_output_tokens, self.encoder(**source).encoded)

    def load_pretrained(self) -> None:
        self.network.load_pretrained(self.decoder.dictionary.symbols)

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        version = int(state_dict.get("format_version", 0))
        if version > CHECKPOINT_FORMAT:
            raise InputError(f"the checkpoint's format ({version}) needs a newer fairseq_memfusion")
        self.require_same_inputs(state_dict)
        # No other weight depends on these.
        parts = {
            "network.box.": getattr(self.network, "box", None),
            "side_network.": self.side_network,
        }
        absent = tuple(prefix for prefix, part in parts.items() if part is None)
        for key in [key for key in state_dict if key.startswith(absent)]:
            del state_dict[key]
        self._count_documents = None  # a checkpoint brings its own counts

    def require_same_inputs(self, state_dict: dict[str, Tensor]) -> None:
        for what, difference in _OTHER_INPUT.items():
            ours, saved = (
                getattr(self, f"{what}_identity", None),
                state_dict.get(f"{what}_identity"),
            )
            if ours is not None and saved is not None and ours.tolist() != saved.tolist():
                raise InputError(f"the checkpoint was trained with {difference}")

    def train(self, mode: bool = True) -> "NetworkModel":
        """fairseq asks twice an update. Only a change is worth a walk over every module."""
        return self if self.training == self.network.training == mode else super().train(mode)

    def set_num_updates(self, num_updates: int) -> None:
        """No network uses the count, so fairseq need not walk every module at every update."""
