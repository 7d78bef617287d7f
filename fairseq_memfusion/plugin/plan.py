"""Works out a run's fairseq-train command: the recipe, then this machine, then the user."""

import argparse
import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fairseq_memfusion import USER_DIR
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.layers.cpu import has_native_bfloat16
from fairseq_memfusion.models.families import FAMILIES
from fairseq_memfusion.models.presets import ARCHITECTURES
from fairseq_memfusion.plugin.survey import TrainingData, parse_training_flags, read_checkpoint
from fairseq_memfusion.runs import recipes
from fairseq_memfusion.runs.recipes import RECIPES, Flags, as_arguments
from fairseq_memfusion.runs.record import RunRecord

DEFAULT_ARCH = "transformer_memgru_cat"
_NEVER = 1_000_000  # epochs: validation and saving go by updates
_VALID_TOKENS = 4096


@dataclass(frozen=True)
class Request:
    """What the user typed. None is "not given"."""

    data: Path
    run: Path
    arch: str | None = None
    size: str | None = None
    recipe: str | None = None
    tokens_per_update: int | None = None
    fp32: bool = False
    flags: tuple[str, ...] = ()


class Plan:
    """`command` is what to run, `record` what to store, and `notes` what to tell the user."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.notes: list[str] = []
        last = request.run / "checkpoint_last.pt"
        self.resuming = last.exists()
        self.record = self._stored_record() if self.resuming else self._new_record()
        self.recipe = RECIPES[self.record.recipe]
        self.flags: Flags = {
            "--user-dir": USER_DIR,
            "--save-dir": request.run.resolve(),
            "--task": "memfusion_translation",
            "--criterion": "memfusion_cross_entropy",
            "--arch": self.record.arch,
            **self.record.recipe_flags,
        }
        self.flags["--distributed-world-size"] = max(1, torch.cuda.device_count())
        args = self._parse()
        self.gpus = 0 if args.cpu else min(torch.cuda.device_count(), args.distributed_world_size)
        self.data = TrainingData(request.data, args.source_lang, args.target_lang)
        if not self.resuming:
            self._choose(args)
        self._set_languages()
        self._set_device(args)
        self._set_batch(self._parse())
        self._set_length()
        self._set_reporting(args)
        args = self._parse()
        self.updates_done = self._check_checkpoint(last, args) if self.resuming else 0
        self.command = ["fairseq-train", *self._arguments()]

    def _new_record(self) -> RunRecord:
        request = self.request
        name = request.recipe or "default"
        return RunRecord(
            data=str(request.data.resolve()),
            arch=request.arch or DEFAULT_ARCH,
            size=request.size or RECIPES[name].size or "",
            recipe=name,
            recipe_flags=dict(RECIPES[name].flags),
            user_flags=list(request.flags),
            tokens_per_update=request.tokens_per_update,
        )

    def _stored_record(self) -> RunRecord:
        request, record = self.request, RunRecord.load(self.request.run)
        for name in ("arch", "size", "recipe", "tokens_per_update"):
            if getattr(request, name) not in (None, stored := getattr(record, name)):
                self._refuse_change(name, stored, getattr(request, name))
        if request.flags and tuple(record.user_flags[-len(request.flags) :]) != request.flags:
            record.user_flags += request.flags
        record.data = str(request.data.resolve())
        return record

    def _refuse_change(self, name: str, stored: Any, wanted: Any) -> None:
        raise InputError(
            f"{self.request.run} was started with --{name.replace('_', '-')} {stored}, and cannot "
            f"go on with {wanted}: give another run folder"
        )

    def _arguments(self) -> list[str]:
        given = {word.partition("=")[0] for word in self.record.user_flags}
        ours = {flag: value for flag, value in self.flags.items() if flag not in given}
        size = ["--size", self.record.size] if self.record.size else []
        return [self.record.data, *size, *as_arguments(ours), *self.record.user_flags]

    def _parse(self) -> argparse.Namespace:
        args, unknown = parse_training_flags(self._arguments())
        # The user's own optimizer, schedule or criterion may have no use for a flag of ours.
        if unused := self.flags.keys() & set(unknown):
            self.flags = {flag: value for flag, value in self.flags.items() if flag not in unused}
            return self._parse()
        if unknown:
            raise InputError(f"fairseq-train does not know {' '.join(unknown)}")
        return args

    def _choose(self, args: argparse.Namespace) -> None:
        """What a run settles once, at its start."""
        record, data = self.record, self.data
        if not record.size:
            record.size = recipes.choose_size(data.pairs, self.gpus)
            self.notes.append(f"chose --size {record.size} for {data.pairs:,} pairs")
            args = self._parse()
        record.recipe_flags |= self.recipe.flags_by_size.get(record.size, {})
        same_width = args.encoder_embed_dim == args.decoder_embed_dim
        if self.recipe.shares_embeddings and data.has_one_dictionary and same_width:
            record.recipe_flags["--share-all-embeddings"] = True
        self.flags |= record.recipe_flags
        batch_is_set = args.max_tokens or args.batch_size or self.recipe.sentences_per_update
        if not (record.tokens_per_update or batch_is_set):
            record.tokens_per_update = recipes.choose_tokens_per_update(data.target_tokens)
            self.notes.append(f"chose --tokens-per-update {record.tokens_per_update}")
        record.source_lang = data.task.cfg.source_lang
        record.target_lang = data.task.cfg.target_lang

    def _set_languages(self) -> None:
        self.flags["--source-lang"] = self.record.source_lang
        self.flags["--target-lang"] = self.record.target_lang

    def _set_batch(self, args: argparse.Namespace) -> None:
        devices, longest = args.distributed_world_size, self.data.longest
        if args.max_tokens and args.max_tokens < longest:
            raise InputError(f"--max-tokens is below the longest training sentence ({longest})")
        if not (args.max_tokens or args.batch_size):
            if self.record.tokens_per_update:
                per_device = math.ceil(self.record.tokens_per_update / devices)
                self.flags["--max-tokens"] = max(per_device, longest)
            elif self.recipe.sentences_per_update:
                self.flags["--batch-size"] = math.ceil(self.recipe.sentences_per_update / devices)
        self.flags["--max-tokens-valid"] = _VALID_TOKENS

    def _set_device(self, args: argparse.Namespace) -> None:
        precision_is_set = self.request.fp32 or args.fp16 or args.bf16 or args.amp
        if self.gpus:
            precision = {} if precision_is_set else {"--fp16": True}
        else:
            # A loader beside the training threads only takes their cores.
            self.flags |= {"--cpu": True, "--num-workers": 0, "--data-buffer-size": 0}
            self.flags["--distributed-world-size"] = 1
            precision = (
                {"--cpu-bf16": True} if has_native_bfloat16() and not precision_is_set else {}
            )
        self.flags |= precision

    def _set_length(self) -> None:
        args, record = self._parse(), self.record
        per_epoch = self.data.updates_per_epoch(args)
        if limits := [n for n in (args.max_update, args.max_epoch * per_epoch) if n > 0]:
            record.updates = min(limits)
        elif not record.updates:
            epochs = recipes.choose_epochs(self.data.pairs)
            record.updates = self.recipe.updates or epochs * per_epoch
        self.flags["--max-update"] = record.updates

    def _set_reporting(self, args: argparse.Namespace) -> None:
        tenth = min(max(math.ceil(self.record.updates / 10), 200), 2000)
        interval = self.recipe.updates_per_validation or tenth
        self.flags |= {
            "--validate-interval-updates": interval,
            "--save-interval-updates": interval,
            "--validate-interval": _NEVER,
            "--save-interval": _NEVER,
            "--keep-interval-updates": 5,
            "--log-format": "simple",
            "--log-interval": 50,
        }
        has_bleu = self.data.task.pipeline and not getattr(args, "no_valid_bleu", True)
        if "--best-checkpoint-metric" in " ".join(self.record.user_flags):
            by_score = args.best_checkpoint_metric in ("bleu", "chrf")
        elif by_score := bool(has_bleu):
            self.flags["--best-checkpoint-metric"] = "bleu"
        else:
            self.notes.append("with no validation BLEU, the best checkpoint is chosen by loss")
        if by_score:
            self.flags["--maximize-best-checkpoint-metric"] = True

    def _check_checkpoint(self, path: Path, args: argparse.Namespace) -> int:
        """Refuse to go on as another network or on other words. Returns the updates done."""
        checkpoint = read_checkpoint(path)
        self.data.task.load_state_dict(checkpoint["task_state"])
        for option in dataclasses.fields(FAMILIES[ARCHITECTURES[args.arch].family].config):
            stored, wanted = checkpoint["cfg"]["model"].get(option.name), getattr(args, option.name)
            if stored not in (None, wanted) and not option.name.endswith(("dropout", "positions")):
                self._refuse_change(option.name, stored, wanted)
        return int(checkpoint["optimizer_history"][-1]["num_updates"])
