"""What a run's last checkpoint says: how far it has come, and what it cannot go on with."""

import argparse
import dataclasses
from typing import Any

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.models.config import FREE_TO_CHANGE
from fairseq_memfusion.models.families import config_class
from fairseq_memfusion.plugin.checkpoint_file import read_checkpoint
from fairseq_memfusion.plugin.compat.patience import validations_without_gain
from fairseq_memfusion.plugin.methods.config import FIXED_FOR_A_RUN, MethodsConfig
from fairseq_memfusion.runs.request import LAST_CHECKPOINT, Request


class Resumption:
    def __init__(self, request: Request) -> None:
        checkpoint = read_checkpoint(request.run / LAST_CHECKPOINT)
        self._request, self._cfg = request, checkpoint["cfg"]
        self._extra = checkpoint.get("extra_state", {})
        self._identity = checkpoint["task_state"] or self._extra.get("identity", {})
        self.updates = int(checkpoint["optimizer_history"][-1]["num_updates"])
        self.seconds = float(self._extra.get("previous_training_time", 0))
        self.on_cpu, self.fp16 = (self._cfg["common"][name] for name in ("cpu", "fp16"))
        # Where these are set, --max-tokens and --batch-size only cut an update into other steps.
        self.tokens_per_update = self._cfg["task"].get("tokens_per_update", 0)
        self.sentences_per_update = self._cfg["task"].get("sentences_per_update", 0)

    def require_fit(self, args: argparse.Namespace, task: Any) -> None:
        task.load_state_dict(self._identity)
        cfg = self._cfg
        if "slots" in self._identity and getattr(args, "no_copy", False):
            raise InputError(f"{self._request.run} is taught to copy: --no-copy is for a new run")
        fixed: dict[str, Any] = {  # a switch that an earlier version lacked was off
            option.name: cfg["model"].get(option.name, False if option.default is False else None)
            for option in dataclasses.fields(config_class(args.arch))
            if not option.name.endswith(FREE_TO_CHANGE)
        }
        for name in ("optimizer", "criterion"):  # fairseq's older ones store a Namespace
            fixed[name] = getattr(cfg[name], "__dict__", cfg[name])["_name"]
        fixed |= {name: cfg["common"][name] for name in ("fp16", "bf16", "amp")}
        for name in FIXED_FOR_A_RUN if hasattr(args, "tagging") else ():  # with our task
            fixed[name] = cfg["task"].get(name, getattr(MethodsConfig, name))
        fixed["best_checkpoint_metric"] = cfg["checkpoint"]["best_checkpoint_metric"]
        # A BERT may move, so only whether there is one is fixed. The model checks it is the same.
        if bool(bert := cfg["model"].get("source_bert")) != bool(getattr(args, "source_bert", "")):
            self._request.refuse_change("source_bert", bert or "''", args.source_bert or "''")
        for name, stored in fixed.items():
            if stored not in (None, getattr(args, name)):
                self._request.refuse_change(name, stored, getattr(args, name))

    def why_finished(self, args: argparse.Namespace, updates: int) -> str | None:
        if self.updates >= updates:
            return f"its {updates:,} updates. --max-update adds more."
        if 0 < args.stop_time_hours * 3600 <= self.seconds:
            return f"at update {self.updates:,}, with its time. --stop-time-hours adds more."
        if 0 < args.patience <= validations_without_gain(self._extra):
            return f"at update {self.updates:,}, with no more gain. --patience waits longer."
        return None
