"""`--tagging`: some updates teach the model to decode its source's parts of speech."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from fairseq.logging import metrics
from torch import Tensor, nn

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.models.config import Needs
from fairseq_memfusion.models.families import build_network
from fairseq_memfusion.models.network import Network, Vocabularies
from fairseq_memfusion.plugin.model import MATRIX_GROUP
from fairseq_memfusion.text.alignment import END, SPACING, SPECIAL_TAGS
from fairseq_memfusion.text.dictionary import EOS, PAD, SPECIALS
from fairseq_memfusion.text.subwords import CONTINUED

_MARK = "is_tagging"  # among an update's logged numbers
_NOT_FOR_TAGS = {"share_all_embeddings", "right_to_left", "candidate_box"}


class Tagging:
    """The tagger is the same architecture, with tags for its target words."""

    def __init__(self, model: Any, arch: str, config: Any, task: Any) -> None:
        if config.needs().tags:
            raise InputError(f"{arch} is given its source's tags, so it has no use for --tagging")
        task.annotator.require(Needs(tags=True), "--tagging")
        tags, vector_dim = task.annotator.sizes()
        words = Vocabularies(len(task.src_dict), len(SPECIALS) + tags, PAD, EOS, tags, vector_dim)
        own = replace(
            config,
            share_decoder_input_output_embed=config.ties_output,
            max_target_positions=config.max_source_positions,
            **dict.fromkeys(_NOT_FOR_TAGS & vars(config).keys(), False),
        )
        self._network: Network = model.network
        self._tagger = model.side_network = build_network(arch, own, words)
        _share(self._tagger, self._network, decoder=task.cfg.tagging == "all")
        for matrix in self._tagger.hidden_matrices():
            vars(matrix)["param_group"] = MATRIX_GROUP
        self._first, self._every = task.cfg.tagging_first, task.cfg.tagging_every
        self._ends_a_word = torch.tensor([not s.endswith(CONTINUED) for s in task.src_dict.symbols])

    def is_due(self, update: int) -> bool:
        """`update` counts from 0."""
        return update < self._first or (update - self._first + 1) % self._every == 0

    def loss(
        self, criterion: Any, update: int, model: Any, sample: dict[str, Any]
    ) -> tuple[Tensor, int, dict[str, Any]]:
        """As `criterion(model, sample)`, for whichever task has its turn."""
        tags = self.is_due(update)
        loss, size, logged = criterion(model, self.sample(sample) if tags else sample)
        if idle := self._idle[tags]:  # DDP waits for a gradient of every weight
            loss = loss + 0 * torch.stack([weight.flatten()[0] for weight in idle]).sum()
        return loss, size, logged | ({_MARK: 1} if tags else {})

    @contextmanager
    def resting(self, optimizer: Any, update: int) -> Iterator[None]:
        """Hides the other task's weights from a step, or their momentum would move them in full."""
        idle = self._idle[self.is_due(update)]
        if isinstance(masters := getattr(optimizer, "fp32_params", None), list):
            twins = dict(zip(optimizer.fp16_params, masters, strict=True))
            idle = [twins[weight] for weight in idle]
        gradients = [weight.grad for weight in idle]
        for weight in idle:
            weight.grad = None
        yield
        for weight, gradient in zip(idle, gradients, strict=True):
            weight.grad = gradient

    @cached_property
    def _idle(self) -> dict[bool, list[nn.Parameter]]:
        """By whether an update is of tagging. Not before the model is on its device."""
        both = {True: self._tagger, False: self._network}
        used = {tags: set(network.parameters()) for tags, network in both.items()}
        return {
            tags: [weight for weight in both[not tags].parameters() if weight not in used[tags]]
            for tags in both
        }

    def sample(self, sample: dict[str, Any]) -> dict[str, Any]:
        """The same sources, with a tag for each word as their targets."""
        inputs = sample["net_input"]
        source, tags = inputs["src_tokens"], inputs["src_analysis"][..., 0]
        self._ends_a_word = self._ends_a_word.to(source.device)
        kept = self._ends_a_word[source] & (source != PAD) & (tags != SPECIAL_TAGS.index(SPACING))
        symbols = torch.where(tags == SPECIAL_TAGS.index(END), EOS, tags + len(SPECIALS))
        order = torch.argsort((~kept).byte(), dim=1, stable=True)
        target = symbols.masked_fill(~kept, PAD).gather(1, order)
        previous = target.roll(1, 1).index_fill_(1, order.new_zeros(1), EOS)
        previous.masked_fill_(target == PAD, PAD)
        inputs = inputs | {"prev_output_tokens": previous, "network": self._tagger}
        return sample | {"net_input": inputs, "target": target, "ntokens": int(kept.sum())}


def _share(tagger: Network, network: Network, decoder: bool) -> None:
    tagger.encoder = network.encoder
    theirs, ours = tagger.get_submodule("decoder"), network.get_submodule("decoder")
    for name, part in list(theirs.named_children()) if decoder else ():
        if not any(isinstance(module, nn.Embedding) for module in part.modules()):
            setattr(theirs, name, ours.get_submodule(name))


class TaggingLog:
    """In a criterion's place, so that tagging does not count towards the translation's loss."""

    @staticmethod
    def applies(logs: list[dict[str, Any]]) -> bool:
        return any(_MARK in log for log in logs)

    @staticmethod
    def reduce_metrics(logs: list[dict[str, Any]]) -> None:
        total, tokens = (sum(log[key] for log in logs) for key in ("nll_loss", "ntokens"))
        bits = total / tokens / math.log(2)
        metrics.log_scalar("tag_loss", bits, tokens, round=3)
        metrics.log_scalar("loss", bits, 0, round=3)  # fairseq must have one, if of no weight
