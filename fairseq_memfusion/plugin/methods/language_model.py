"""A checkpoint of `fairseq-train --task language_modeling`, as a function that reads sentences."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq import checkpoint_utils
from fairseq.data import Dictionary, data_utils
from fairseq.tasks.language_modeling import LanguageModelingTask

from fairseq_memfusion.errors import InputError, cause_of
from fairseq_memfusion.layers.cpu import keep_freed_memory
from fairseq_memfusion.plugin.checkpoint_file import read_checkpoint
from fairseq_memfusion.text.dictionary import EOS, PAD, read_dictionary
from fairseq_memfusion.text.substitution import LONGEST

_BATCH_TOKENS = 512  # each has a score for the whole dictionary


class FairseqLanguageModel:
    def __init__(self, checkpoint: Path, dictionary: Path) -> None:
        settings = _task_settings(checkpoint)
        _require_words(checkpoint, settings, dictionary)
        if settings.get("add_bos_token"):
            raise InputError(f"{checkpoint}: train the language model without --add-bos-token")
        task = LanguageModelingTask(Namespace(**settings), Dictionary.load(str(dictionary)))
        try:
            (self._model,), _ = checkpoint_utils.load_model_ensemble([str(checkpoint)], task=task)
        except (RuntimeError, AssertionError, ValueError, KeyError) as error:
            cause = cause_of(error)
            raise InputError(f"{checkpoint} does not fit {dictionary}: {cause}") from None
        if self._model.max_positions() < LONGEST:
            raise InputError(f"{checkpoint}: train it with --tokens-per-sample {LONGEST} or more")
        self._model.eval()
        keep_freed_memory()

    def __call__(self, sentences: Sequence[Sequence[int]]) -> Iterator[np.ndarray]:
        """log p(piece | those before) as [positions, dictionary]. Fastest in order of length."""
        start = 0
        while start < len(sentences):
            batch = sentences[start : start + max(1, _BATCH_TOKENS // len(sentences[start]))]
            start += len(batch)
            before = [torch.tensor([EOS, *sentence[:-1]]) for sentence in batch]
            with torch.no_grad():
                output = self._model(data_utils.collate_tokens(before, PAD))
                tables = self._model.get_normalized_probs(output, log_probs=True).numpy()
            yield from (table[: len(ids)] for table, ids in zip(tables, batch, strict=True))


def _task_settings(checkpoint: Path) -> dict[str, Any]:
    match read_checkpoint(checkpoint):
        case {"args": Namespace() as task} | {"cfg": {"task": Namespace() as task}}:
            settings = vars(task)
        case {"cfg": {"task": dict(settings)}}:
            pass
        case _:
            raise InputError(f"{checkpoint} is not a fairseq checkpoint")
    if (name := settings.get("task") or settings.get("_name")) != "language_modeling":
        raise InputError(
            f"{checkpoint} is not a language model (its task is {name}): train one with "
            "examples/prior_knowledge/language_model.sh"
        )
    return settings


def _require_words(checkpoint: Path, settings: dict[str, Any], dictionary: Path) -> None:
    """The checkpoint does not hold them, and with others of the same number it talks nonsense."""
    folders = checkpoint.parent, Path(str(settings.get("data")).split(":")[0])
    own = next((path for folder in folders if (path := folder / "dict.txt").is_file()), None)
    if own is None:
        raise InputError(f"{checkpoint}: put the dict.txt that it was trained with beside it")
    if list(read_dictionary(own)) != list(read_dictionary(dictionary)):
        raise InputError(f"{checkpoint} has other words than {dictionary}: its own are in {own}")
