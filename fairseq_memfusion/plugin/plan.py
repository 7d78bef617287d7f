"""Works out a run's fairseq-train command: the recipe, then the hardware, then the user."""

import argparse
import importlib.util
import json
import math
from dataclasses import replace
from pathlib import Path

import torch

from fairseq_memfusion import USER_DIR
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.layers.cpu import has_native_bfloat16
from fairseq_memfusion.plugin.architectures import settings_of
from fairseq_memfusion.plugin.checkpoint_file import read_checkpoint
from fairseq_memfusion.plugin.methods.config import require_use
from fairseq_memfusion.plugin.parent import Parent, require_same_network
from fairseq_memfusion.plugin.resumption import Resumption
from fairseq_memfusion.plugin.survey import TrainingData, parse_training_flags
from fairseq_memfusion.runs import recipes
from fairseq_memfusion.runs.flags import Flags, as_arguments, names, without
from fairseq_memfusion.runs.launch import choose_ranks
from fairseq_memfusion.runs.recipes import RECIPES
from fairseq_memfusion.runs.request import LAST_CHECKPOINT, STARTING_FLAGS, Request

_NEVER = 1_000_000  # epochs
_BY_EPOCH_FLAGS = {"--validate-interval", "--save-interval", "--keep-last-epochs"}
_MOST_TOKENS_A_DEVICE = 8192  # a larger update is accumulated
_VALID_TOKENS = 4096
_KEPT_CHECKPOINTS = 5
_WORLD_SIZE = "--distributed-world-size"


class Plan:
    """`command` is what to run, `record` what to store, and `notes` what to tell the user."""

    def __init__(self, request: Request, gpus: tuple[int, ...] | None = None) -> None:
        """`gpus` has the count of each launcher. None is one launcher, with all that it sees."""
        self.parent = None
        if request.parent and not request.resumes:
            self.parent = Parent(request.parent, request.data)
            request = replace(request, arch=request.arch or self.parent.arch)
        self.request, self.record = request, request.record()
        if self.parent:
            self._take_shape(self.parent)
        self.recipe = RECIPES[self.record.recipe]
        self.notes: list[str] = []
        self.resumed = Resumption(request) if request.resumes else None
        self.user_flags = without(
            self.record.all_user_flags(), STARTING_FLAGS if self.resumed else ()
        )
        self.flags: Flags = {
            "--user-dir": USER_DIR,
            "--save-dir": request.run.resolve(),
            "--task": "memfusion_translation",
            "--criterion": "memfusion_cross_entropy",
            "--arch": self.record.arch,
            **self.record.recipe_flags,
        }
        args = self._parse()
        self.ranks, self.gpus = self._choose_ranks(args, gpus)
        self.user_flags = without(self.user_flags, {_WORLD_SIZE})
        self.flags[_WORLD_SIZE] = sum(self.ranks)
        self.data = TrainingData(request.data, args)
        if not self.record.source_lang:
            self._choose(args)
        self.flags["--source-lang"] = self.record.source_lang
        self.flags["--target-lang"] = self.record.target_lang
        # Each step reads the flags as the steps before it left them.
        for step in (self._set_device, self._set_batch, self._set_length, self._set_validation):
            step(self._parse())
        args = self._parse()
        self.data.task.annotator.require(settings_of(args.arch, args).needs(), args.arch)
        self.finished = None  # why there is nothing to do
        if self.resumed:
            self.resumed.require_fit(args, self.data.task)
            self.finished = self.resumed.why_finished(args, self.record.updates)
        else:
            self._check_parent(args)
            require_use(args)
        self.command = ["fairseq-train", *self._arguments()]
        budget, used = args.stop_time_hours * 3600, self.resumed.seconds if self.resumed else 0
        self.seconds_left = budget - used if budget > 0 else None

    def _take_shape(self, parent: Parent) -> None:
        record, size = self.record, parent.size()
        if self.request.size not in (None, size):
            raise InputError(f"{parent.path} is of size {size}: leave out --size")
        record.size, shape = size, parent.flags(record.arch, size)
        undone = {flag.replace("--no-", "--") for flag in shape}
        record.recipe_flags = {k: v for k, v in record.recipe_flags.items() if k not in undone}
        record.recipe_flags |= shape

    def _arguments(self) -> list[str]:
        size = ["--size", self.record.size] if self.record.size else []
        ours = without(as_arguments(self.flags), names(self.user_flags))
        return [self.record.data, *size, *ours, *self.user_flags]

    def _parse(self) -> argparse.Namespace:
        args, unknown = parse_training_flags(self._arguments())
        # The user's own optimizer, schedule or criterion may have no use for a flag of ours.
        if unused := self.flags.keys() & set(unknown):
            self.flags = {flag: value for flag, value in self.flags.items() if flag not in unused}
            return self._parse()
        if unknown:
            raise InputError(f"fairseq-train with {args.arch} does not take {' '.join(unknown)}")
        return args

    def _choose_ranks(
        self, args: argparse.Namespace, gpus: tuple[int, ...] | None
    ) -> tuple[list[int], int]:
        wanted, visible = self.request.world_size, 0 if args.cpu else torch.cuda.device_count()
        if not (wanted or gpus) and _WORLD_SIZE in names(self.user_flags):
            # From an earlier command. It holds as far as it suits this machine.
            if visible:
                wanted = min(args.distributed_world_size, visible)
            elif not self.resumed or self.resumed.on_cpu:
                wanted = args.distributed_world_size
        return choose_ranks(gpus or (visible,), wanted, args.cpu)

    def _choose(self, args: argparse.Namespace) -> None:
        """What a run settles once, at its start."""
        record, data = self.record, self.data
        if not record.size:
            record.size = recipes.choose_size(data.pairs, self.gpus)
            self.notes.append(f"chose --size {record.size} for {data.pairs:,} pairs")
            args = self._parse()
        record.recipe_flags |= self.recipe.flags_by_size.get(record.size, {})
        if self.parent and self.recipe.flags_by_size:  # a paper's recipe keeps the paper's rate
            record.recipe_flags["--lr"] = recipes.fine_tuning_rate(record.recipe_flags["--lr"])
        if self.parent and getattr(args, "tagging", "none") != "none":
            record.recipe_flags["--tagging-first"] = 0  # or it would forget how to translate
        same_width = args.encoder_embed_dim == args.decoder_embed_dim
        may_share = data.has_one_dictionary and same_width and not self.parent
        if self.recipe.shares_embeddings and may_share:
            record.recipe_flags["--share-all-embeddings"] = True
        self.flags |= record.recipe_flags
        batch_is_set = args.max_tokens or args.batch_size or self._sentences_per_update(args)
        if not (record.tokens_per_update or batch_is_set):
            record.tokens_per_update = recipes.choose_tokens_per_update(data.target_tokens)
            self.notes.append(f"chose --tokens-per-update {record.tokens_per_update}")
        record.source_lang = data.task.cfg.source_lang
        record.target_lang = data.task.cfg.target_lang

    def _sentences_per_update(self, args: argparse.Namespace) -> int | None:
        usual = None if args.max_tokens else self.recipe.sentences_per_update
        given = getattr(args, "sentences_per_update", 0)
        return given or (self.resumed and self.resumed.sentences_per_update) or usual

    def _set_device(self, args: argparse.Namespace) -> None:
        if args.tpu:
            raise InputError("--tpu is not supported")
        for half in ("fp16", "bf16"):
            if getattr(args, f"memory_efficient_{half}") and args.optimizer == "muon":
                raise InputError(f"Muon needs float32 weights: leave out --memory-efficient-{half}")
        is_free = not (self.record.fp32 or args.fp16 or args.bf16 or args.amp)
        # fairseq cannot read an fp16 optimizer's state without fp16, nor the other way round.
        fp16 = self.resumed.fp16 if self.resumed else self.gpus > 0
        if is_free and fp16:
            self.flags["--fp16"] = True
        elif is_free and self.gpus:
            self.notes.append("this run began in float32 and must keep it, which is slow on a GPU")
        if not self.gpus:
            # A loader beside the training threads only takes their cores.
            self.flags |= {"--cpu": True, "--num-workers": 0, "--data-buffer-size": 0}
            if self.ranks != [1]:
                self.flags["--distributed-backend"] = "gloo"
            if is_free and fp16:
                self.notes.append("this run began in fp16 and must keep it, which is slow on a CPU")
            elif is_free and has_native_bfloat16():
                self.flags["--cpu-bf16"] = True

    def _set_batch(self, args: argparse.Namespace) -> None:
        devices, longest = args.distributed_world_size, self.data.longest
        if args.max_tokens and args.max_tokens < longest:
            raise InputError(f"--max-tokens is below the longest training sentence ({longest})")
        self.flags["--max-tokens-valid"] = _VALID_TOKENS
        steps, whole = args.update_freq[-1], {}
        if tokens := self.record.tokens_per_update:
            if "--update-freq" not in names(self.user_flags):
                steps = math.ceil(tokens / devices / (args.max_tokens or _MOST_TOKENS_A_DEVICE))
                self.flags["--update-freq"] = steps
            self.flags["--max-tokens"] = max(math.ceil(tokens / devices / steps), longest)
            whole = {"--tokens-per-update": max(tokens, longest)}
        elif sentences := self._sentences_per_update(args):
            self.flags["--batch-size"] = math.ceil(sentences / devices / steps)
            whole = {"--sentences-per-update": sentences}
        # Our task forms each update whole and accumulates by itself. Others only come near that.
        before = self.resumed
        was_whole = before and (before.tokens_per_update or before.sentences_per_update)
        if whole and hasattr(args, "tokens_per_update") and (was_whole or not args.batch_size):
            if tokens and "--update-freq" not in names(self.user_flags):
                self.flags["--max-tokens"] = _MOST_TOKENS_A_DEVICE
            self.user_flags = without(self.user_flags, {"--update-freq"})
            self.flags.pop("--update-freq", None)
            self.flags |= whole

    def _set_length(self, args: argparse.Namespace) -> None:
        per_epoch, stored = self.data.updates_per_epoch(args), self.record.recipe_flags
        epochs = self.recipe.epochs or recipes.choose_epochs(self.data.pairs)
        usual = self.recipe.updates or epochs * per_epoch
        usual = int(str(stored.setdefault("--max-update", usual)))
        own_limit = args.max_update if "--max-update" in names(self.user_flags) else 0
        limits = [limit for limit in (own_limit, args.max_epoch * per_epoch) if limit > 0]
        self.flags["--max-update"] = self.record.updates = min(limits, default=usual)
        if args.lr_scheduler == "halving":
            self.flags["--updates-per-epoch"] = per_epoch

    def _set_validation(self, args: argparse.Namespace) -> None:
        given = names(self.user_flags)
        self.flags |= {"--log-format": "simple", "--log-interval": 50}
        self.flags["--keep-interval-updates"] = _KEPT_CHECKPOINTS
        if importlib.util.find_spec("tensorboard"):  # an install with --no-deps may lack it
            self.flags["--tensorboard-logdir"] = self.request.run.resolve() / "tensorboard"
        if self.recipe.beam:
            self.flags["--eval-bleu-args"] = json.dumps({"beam": self.recipe.beam})
        by_epoch = _BY_EPOCH_FLAGS & (given | self.record.recipe_flags.keys())
        if not (by_epoch or args.lr_scheduler == "reduce_lr_on_plateau"):
            tenth = min(max(math.ceil(self.record.updates / 10), 200), 2000)
            for action in ("validate", "save"):
                self.flags[f"--{action}-interval"] = _NEVER
                self.flags[f"--{action}-interval-updates"] = (
                    self.recipe.updates_per_validation or tenth
                )
        elif not self.resumed:  # a run that began by keeping every epoch goes on so
            kept = self.record.recipe_flags.setdefault("--keep-last-epochs", _KEPT_CHECKPOINTS)
            self.flags["--keep-last-epochs"] = kept
        splits, folder = args.valid_subset.split(","), self.data.task.folder
        has_bleu = not getattr(args, "no_valid_bleu", True) and all(
            folder.has_text(split) and split != args.train_subset for split in splits
        )
        metric = "bleu" if has_bleu else "loss"
        if "--best-checkpoint-metric" in given:
            metric = args.best_checkpoint_metric
        elif not has_bleu:
            self.notes.append("with no validation BLEU, the best checkpoint is chosen by loss")
        self.flags["--best-checkpoint-metric"] = metric
        if metric in ("bleu", "chrf"):
            self.flags["--maximize-best-checkpoint-metric"] = True
        if not folder.pipeline:
            self.notes.append("DATA has no original text: use fairseq-generate, not evaluate.sh")

    def _check_parent(self, args: argparse.Namespace) -> None:
        """A parent model must know the same words. It may translate the other way."""
        task = self.data.task
        if self.parent:
            self.parent.require_fit(settings_of(args.arch, args), task)
        elif "parent_entries" in task.folder.report and not getattr(args, "parent", ""):
            self.notes.append(
                "DATA was prepared for fine-tuning: with no --parent, this starts anew"
            )
        if task.pipeline and not (task.pipeline.has_slots or getattr(args, "no_copy", True)):
            self.notes.append("DATA's dictionaries have no slots, so numbers will be spelled out")
        restored = args.restore_file if args.restore_file != LAST_CHECKPOINT else None
        if parent := args.finetune_from_model or restored:
            checkpoint = read_checkpoint(Path(parent))
            saved = checkpoint.get("task_state", {})
            task.load_state_dict({k: saved[k] for k in saved if k != "direction"})
            require_same_network(parent, checkpoint, settings_of(args.arch, args))
