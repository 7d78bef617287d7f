"""From fairseq checkpoints to a model folder, or to a stock fairseq checkpoint."""

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.plugin.stock import (
    require_stock_shape,
    stock_checkpoint,
)
from fairseq_memfusion.plugin.trained import Trained
from fairseq_memfusion.plugin.trial import Trial
from fairseq_memfusion.search.folder import ModelRecord
from fairseq_memfusion.search.networks import write_model
from fairseq_memfusion.search.shortlist import COMMON, MOST_PAIRS, Shortlist, learn_shortlist
from fairseq_memfusion.text.dictionary import dictionary_path
from fairseq_memfusion.text.foreign import foreign_pipeline
from fairseq_memfusion.text.languages import file_code

STOCK_CHECKPOINT = "model.pt"
_AVERAGED = (2, 3, 5, 10)  # how many of the last checkpoints are tried


class Export(Trained):
    def __init__(self, checkpoint: Path, data: Path | None, beam: int) -> None:
        super().__init__(checkpoint, data)
        self.beam = beam
        self.origin: dict[str, Any] = {"checkpoints": [checkpoint.name]}

    def average_if_better(self, others: list[Path]) -> None:
        """`others` are in the order of training. Means of the last few compete with this one."""
        counts = sorted({min(count, len(others)) for count in _AVERAGED} - {0, 1})
        if not counts:
            return
        try:
            trial = Trial(self, "valid", self.beam)
        except FileNotFoundError:
            return

        def bleu(name: str) -> float:
            score = trial.bleu()
            print(f"validation BLEU {score:6.2f}  {name}", flush=True)
            return score

        best = bleu(self.origin["checkpoints"][0])
        weights = {name: x.clone() for name, x in self.network.state_dict().items()}
        total = {name: torch.zeros_like(x, dtype=torch.float64) for name, x in weights.items()}
        for count, path in enumerate(others[::-1][: counts[-1]], 1):
            network, _, config = self.load(path)
            if config != self.config:
                raise InputError(f"{path} is of another model: move it away, or give --no-average")
            for name, x in network.state_dict().items():
                total[name] += x
            if count in counts:
                mean = {name: (x / count).to(weights[name].dtype) for name, x in total.items()}
                self.network.load_state_dict(mean)
                if (score := bleu(f"the mean of the last {count} checkpoints")) > best:
                    best, weights = score, mean
                    self.origin["checkpoints"] = [path.name for path in others[-count:]]
        self.network.load_state_dict(weights)
        self.origin["validation_bleu"] = round(best, 2)

    @property
    def _knows_slots(self) -> bool:
        return bool(self.task.pipeline and self.task.marker(self.task.pipeline).knows_slots)

    def as_folder(self, codes: Path | None) -> Callable[[Path], None]:
        """Check that it can be done, and give the function that writes it."""
        data, annotator = self.task.folder.path, self.task.annotator
        if self.task.pipeline and codes:
            raise InputError(f"{data} holds its own text pipeline: leave out --bpe-codes")
        pipeline = self.task.pipeline or foreign_pipeline(data, *self.langs, codes)
        annotator.of_lines([])  # tags from CoNLL-U alone cannot be had for new text
        lengths = self.task.training_lengths(self.config.max_source_positions)
        langs, settings = (file_code(self.langs[0]), file_code(self.langs[1])), asdict(self.config)
        record = ModelRecord(
            *langs,
            self.arch,
            settings,
            lengths,
            self.beam,
            self.origin,
            knows_slots=self._knows_slots,
        )
        shortlist = self._shortlist()
        return lambda out: write_model(out, self.network, record, pipeline, annotator, shortlist)

    def _shortlist(self) -> Shortlist | None:
        sources, targets = map(self.task.training_side, self.langs)
        if not (sources and targets) or len(self.task.tgt_dict) < 2 * COMMON:
            return None
        chosen = range(0, len(sources), 1 + len(sources) // MOST_PAIRS)
        pairs = [(sources[index].numpy(), targets[index].numpy()) for index in chosen]
        return learn_shortlist(pairs, self.task.src_dict.symbols, self.task.tgt_dict.symbols)

    def as_stock(self) -> Callable[[Path], None]:
        """The same, for a stock checkpoint with its dictionaries."""
        require_stock_shape(self.config)
        if self._knows_slots:
            print(
                "warning: this model leaves numbers and identifiers to slots, which stock fairseq "
                "does not fill, and spells them badly: train with --no-copy for that",
                file=sys.stderr,
            )

        def write(out: Path) -> None:
            checkpoint = stock_checkpoint(self.network, self.config, self.task)
            checkpoint["task_state"] = self.task.state_dict() if self._knows_slots else {}
            torch.save(checkpoint, out / STOCK_CHECKPOINT)
            (out / "origin.json").write_text(json.dumps(self.origin) + "\n")
            for lang in self.langs:
                shutil.copy(dictionary_path(self.task.folder.path, lang), out)
            if self.task.pipeline:
                self.task.pipeline.save(out)

        return write
