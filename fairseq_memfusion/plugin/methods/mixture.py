"""What an epoch holds: how often each pair comes, how much it counts, and runs of documents."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from fairseq import utils
from fairseq.data import LanguagePairDataset
from torch import Tensor

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.runs.data import DataFolder
from fairseq_memfusion.text.documents import documents_of, runs_of

logger = logging.getLogger(__name__)


def mixture(dataset: Any, folder: DataFolder, cfg: Any) -> Any:
    """The training set, of which the task has made `dataset`. With no method, that very one."""
    is_one_folder = len(utils.split_paths(cfg.data)) == 1
    pairs = len(dataset)
    weights = folder.weights(pairs)
    if weights is None and not (cfg.made_up_ratio or cfg.document_tokens):
        return dataset
    if not is_one_folder:
        raise InputError("weights, made-up pairs and --document-tokens take one data folder")
    counts = np.ones(pairs, np.int64)
    counts[folder.leaks(cfg.source_lang)] = 0
    if cfg.made_up_ratio:
        _repeat_the_scarcer(counts, folder.made_up(pairs), cfg.made_up_ratio, folder)
    if weights is None or cfg.no_pair_weights:
        weights = np.ones(pairs)
    if cfg.document_tokens:
        runs = _runs(dataset, counts > 0, folder, cfg)
        dataset = _with_runs(dataset, runs)
        counts = np.append(counts, [counts[run.start] for run in runs])
        weights = np.append(weights, [weights[run.start : run.stop].min() for run in runs])
    dataset.ordered_indices = partial(_ordered_indices, dataset, counts)
    if not (mean := np.average(weights, weights=counts)):
        raise InputError(f"every training pair of {folder.path} has the weight 0")
    if weights.min() < weights.max():
        dataset.collater = _Weighted(dataset.collater, torch.from_numpy(weights / mean).float())
    return dataset


def _repeat_the_scarcer(
    counts: np.ndarray, is_made_up: np.ndarray, ratio: float, folder: DataFolder
) -> None:
    """So that no pair is left out."""
    made_up, real = (np.flatnonzero((counts > 0) & kind) for kind in (is_made_up, ~is_made_up))
    if not len(made_up):
        raise InputError(
            f"--made-up-ratio: {folder.path} has no made-up pairs; see preprocess.sh --made-up"
        )
    lacking = ratio * len(real) / len(made_up)
    scarcer, times = (made_up, lacking) if lacking > 1 else (real, 1 / lacking)
    counts[scarcer] = np.diff(np.round(np.arange(len(scarcer) + 1) * times))
    sums = (f"{counts[kind].sum():,}" for kind in (real, made_up))
    logger.info("an epoch has %s real and %s made-up pairs", *sums)


def _ordered_indices(dataset: Any, counts: np.ndarray) -> np.ndarray:
    """As fairseq's, which seeds NumPy: by length, and otherwise at random."""
    indices = np.random.permutation(np.repeat(np.arange(len(counts)), counts))
    return indices[np.lexsort((dataset.tgt_sizes[indices], dataset.src_sizes[indices]))]


@dataclass(frozen=True)
class _Weighted:
    collate: Callable[..., dict[str, Any]]
    weights: Tensor

    def __call__(self, *args: Any) -> dict[str, Any]:
        batch = self.collate(*args)
        return batch and batch | {"weights": self.weights[batch["id"]]}


def _runs(dataset: Any, is_used: np.ndarray, folder: DataFolder, cfg: Any) -> list[range]:
    if dataset.collater.annotations:
        raise InputError("a model that reads tags, heads or BERT takes no --document-tokens")
    names = folder.documents("train", len(dataset))
    documents = documents_of(
        [name * used for name, used in zip(names, is_used.tolist(), strict=True)]
    )
    most = min(cfg.document_tokens, cfg.max_source_positions, cfg.max_target_positions)
    sizes = np.stack([dataset.src_sizes, dataset.tgt_sizes], 1) - 1
    if not (runs := runs_of(documents, sizes, most, cfg.example_seed)):
        raise InputError(
            f"no two neighbouring pairs of {folder.path} share a document and fit in {most} tokens"
        )
    mean = sum(map(len, runs)) / len(runs)
    logger.info("an epoch also has %s runs of %.1f sentences", f"{len(runs):,}", mean)
    return runs


class _SentencesAndRuns:
    """One side of a dataset, and then its runs."""

    def __init__(self, sentences: Any, sizes: np.ndarray, runs: Sequence[range]) -> None:
        self._sentences, self._runs = sentences, runs
        self.sizes = np.append(sizes, [(sizes[r.start : r.stop] - 1).sum() + 1 for r in runs])

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> Tensor:
        if index < len(self._sentences):
            return self._sentences[index]
        *others, last = (self._sentences[i] for i in self._runs[index - len(self._sentences)])
        return torch.cat([*(tokens[:-1] for tokens in others), last])


def _with_runs(dataset: Any, runs: Sequence[range]) -> Any:
    source = _SentencesAndRuns(dataset.src, dataset.src_sizes, runs)
    target = _SentencesAndRuns(dataset.tgt, dataset.tgt_sizes, runs)
    longer = LanguagePairDataset(
        *(source, source.sizes, dataset.src_dict, target, target.sizes, dataset.tgt_dict),
        left_pad_source=dataset.left_pad_source,
        left_pad_target=dataset.left_pad_target,
        pad_to_multiple=dataset.pad_to_multiple,
    )
    longer.collater, longer.set_epoch = replace(dataset.collater, dataset=longer), dataset.set_epoch
    return longer
