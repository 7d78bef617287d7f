"""What the task adds to validation: BLEU on the original references, and a model's own counts."""

import json
import logging
from argparse import Namespace
from functools import partial
from typing import Any

import torch
from fairseq.logging import metrics

from fairseq_memfusion.evaluation.scores import Scorer
from fairseq_memfusion.plugin.generator import Generator
from fairseq_memfusion.plugin.task import MemfusionTranslationTask
from fairseq_memfusion.plugin.task_config import MemfusionTranslationConfig
from fairseq_memfusion.runs.recipes import SEARCH

logger = logging.getLogger(__name__)

_STATISTIC = "_score_"  # fairseq hides a metric that starts with an underscore
_COUNT = "count_"


class TaskWithValidation(MemfusionTranslationTask):
    def __init__(self, cfg: MemfusionTranslationConfig, src_dict: Any, tgt_dict: Any) -> None:
        super().__init__(cfg, src_dict, tgt_dict)
        self.valid_generator: Any = None
        if self.pipeline:
            cfg.eval_bleu = False  # ours takes its place
            self.scorer = Scorer(cfg.target_lang, self.pipeline.tokenized)

    def begin_valid_epoch(self, epoch: int, model: Any) -> None:
        if isinstance(self.valid_generator, Generator):
            self.valid_generator.engines.weights_changed()

    def valid_step(self, sample: dict[str, Any], model: Any, criterion: Any) -> Any:
        loss, sample_size, logged = super().valid_step(sample, model, criterion)
        if not loss.isfinite():  # the search would find no translation at all
            raise FloatingPointError("its validation loss is not finite")
        if hasattr(model, "validation_counts"):
            with torch.no_grad():
                counts = model.validation_counts(**sample["net_input"])
            logged |= {_COUNT + name: count for name, count in counts.items()}
        if self.pipeline and "references" in sample:
            if self.valid_generator is None:
                search = Namespace(**(SEARCH | {"nbest": 1} | json.loads(self.cfg.eval_bleu_args)))
                self.valid_generator = self.build_generator([model], search)
                logger.info("validation signatures: BLEU %s, chrF %s", *self.scorer.signatures())
            results = self.inference_step(self.valid_generator, [model], sample)
            pieces = [self.tgt_dict.string(beam[0]["tokens"].cpu()) for beam in results]
            hyps = [self.pipeline.decode(line) for line in pieces]
            statistics = self.scorer.statistics(hyps, sample["references"])
            # One number a key, so that fairseq can add them up across devices.
            logged |= {f"{_STATISTIC}{index}": n for index, n in enumerate(statistics)}
        return loss, sample_size, logged

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        for key in (key for log in logging_outputs[:1] for key in log if key.startswith(_COUNT)):
            count, tokens = (sum(log[k] for log in logging_outputs) for k in (key, "ntokens"))
            metrics.log_scalar(key.removeprefix(_COUNT), 100 * count / tokens, tokens, round=2)
        keys = [key for log in logging_outputs[:1] for key in log if key.startswith(_STATISTIC)]
        for key in keys:
            metrics.log_scalar_sum(key, float(sum(log[key] for log in logging_outputs)))

        def score(which: int, meters: Any) -> float:
            return round(self.scorer.from_statistics([meters[key].sum for key in keys])[which], 2)

        if keys:
            metrics.log_derived("bleu", partial(score, 0))
            metrics.log_derived("chrf", partial(score, 1))
