"""Registers `--task memfusion_translation`: the task, and where each method joins in."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from fairseq.tasks import register_task

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.plugin.architectures import arch_of, settings_of
from fairseq_memfusion.plugin.criterion import MemfusionCriterion
from fairseq_memfusion.plugin.generator import Generator
from fairseq_memfusion.plugin.methods.config import MethodsConfig, require_valid
from fairseq_memfusion.plugin.methods.masking import HeadMasking
from fairseq_memfusion.plugin.methods.mixture import mixture
from fairseq_memfusion.plugin.methods.tagging import Tagging, TaggingLog
from fairseq_memfusion.plugin.methods.two_way import keep_reading_order, load_reranker
from fairseq_memfusion.plugin.methods.word_vectors import start_from_word_vectors
from fairseq_memfusion.plugin.model import NetworkModel
from fairseq_memfusion.plugin.validation import TaskWithValidation
from fairseq_memfusion.search.rescoring import Reranker, require_room
from fairseq_memfusion.text.segments import Lengths

_RUN = "document_tokens"  # in a checkpoint's task_state


@register_task("memfusion_translation", dataclass=MethodsConfig)
class TaskWithMethods(TaskWithValidation):
    def __init__(self, cfg: MethodsConfig, src_dict: Any, tgt_dict: Any) -> None:
        require_valid(cfg)
        super().__init__(cfg, src_dict, tgt_dict)
        self.masking: HeadMasking | None = None
        self.tagging: Tagging | None = None
        self._longest_runs: list[int] = []  # for each checkpoint that was loaded

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        model, own = super().build_model(cfg, from_checkpoint), self.cfg
        tags = own.tagging != "none"
        if from_checkpoint or not (own.word_vectors or own.mask_heads or tags):
            return model
        if not isinstance(model, NetworkModel):
            raise InputError(
                "--word-vectors, --mask-heads and --tagging take one of our architectures"
            )
        if own.word_vectors and not self.is_resumed():
            start_from_word_vectors(model.network, self, own.word_vectors)
        if own.mask_heads:
            self.masking = HeadMasking(model, own)
        if tags:
            self.tagging = Tagging(model, arch_of(cfg), settings_of(arch_of(cfg), cfg), self)
        return model

    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        _ = self.reranker  # it may need the sources' annotations, and may know no slots
        super().load_dataset(split, *args, **kwargs)
        if split == "train" and kwargs.get("combine"):  # as only training asks to
            self.datasets[split] = mixture(self.datasets[split], self.folder, self.cfg)

    def train_step(
        self, sample: Any, model: Any, criterion: Any, optimizer: Any, update_num: int, **rest: Any
    ) -> Any:
        if (self.tagging or "weights" in sample) and not (
            isinstance(criterion, MemfusionCriterion) and criterion.is_fused(model)
        ):
            raise InputError(
                "--tagging and a data folder's weights need our architectures and criterion, and "
                "no --report-accuracy; --no-pair-weights trains without the weights"
            )
        masked: Any = nullcontext()
        if self.masking and not (self.tagging and self.tagging.is_due(update_num)):
            model.train()
            masked = self.masking.during(update_num, criterion, sample)
        if self.tagging:
            criterion = partial(self.tagging.loss, criterion, update_num)
        with masked:
            return super().train_step(sample, model, criterion, optimizer, update_num, **rest)

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        with self.tagging.resting(optimizer, update_num) if self.tagging else nullcontext():
            super().optimizer_step(optimizer, model, update_num)

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        is_tagging = TaggingLog.applies(logging_outputs)
        super().reduce_metrics(logging_outputs, TaggingLog() if is_tagging else criterion)

    def state_dict(self) -> dict[str, str]:
        longest = self.cfg.document_tokens
        return super().state_dict() | ({_RUN: str(longest)} if longest else {})

    def load_state_dict(self, saved: dict[str, str]) -> None:
        super().load_state_dict(saved)
        self._longest_runs.append(int(saved.get(_RUN, 0)))

    def training_lengths(self, most: int) -> Lengths:
        longest_run = min(most, *self._longest_runs or [0])
        return replace(super().training_lengths(most), run=longest_run)

    @cached_property
    def reranker(self) -> NetworkModel | None:
        return load_reranker(self.cfg.rerank_with, self) if self.cfg.rerank_with else None

    def build_generator(self, models: Any, args: Any, *more: Any, **kwargs: Any) -> Any:
        reranker = self.reranker
        generator = super().build_generator(models, args, *more, **kwargs)
        keep_reading_order(generator, models, args)
        if reranker:
            if not isinstance(generator, Generator) or getattr(args, "prefix_size", False):
                raise InputError("--rerank-with goes only with a plain beam search")
            require_room(reranker.max_positions(), [model.max_positions() for model in models])
            like = models[0].network.output_weight
            generator.find = Reranker(reranker.network.to(like.device, like.dtype)).search
        return generator
