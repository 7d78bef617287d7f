"""`--word-vectors`: start the embeddings from CBOW, or from files of word vectors."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.models.network import Network
from fairseq_memfusion.pretrained.cbow import LEAST_USES
from fairseq_memfusion.pretrained.word_rows import Rows, rows_from_corpus, rows_from_file
from fairseq_memfusion.text.dictionary import EOS, SPECIALS
from fairseq_memfusion.text.vector_file import open_vectors, read_vectors

logger = logging.getLogger(__name__)

_IS_WEIGHTED = {"cbow": False, "weighted-cbow": True}
_MOST_TOKENS = 5_000_000  # of a side. A larger one is sampled

Origin = str | Path  # a kind of CBOW, a file, or "" for none


def check_word_vectors(value: str) -> None:
    """Reads only the first lines of each file."""
    for origin in _origins(value):
        if isinstance(origin, Path):
            open_vectors(origin)


class _Side:
    def __init__(self, task: Any, lang: str, dictionary: Any, part: nn.Module) -> None:
        self.lang, self.symbols = lang, dictionary.symbols
        # Tables of tags and of positions have no padding row.
        tables = (module for module in part.modules() if isinstance(module, nn.Embedding))
        self.table = next(table.weight for table in tables if table.padding_idx is not None)
        self.length = self.table.detach().square().sum(1).mean().sqrt()  # of a usual row
        self.sentences = _sample(task, lang)
        self.uses = torch.cat(self.sentences).bincount(minlength=len(self.symbols))
        self.uses[EOS] = 0

    def report(self, origin: Origin, ids: Tensor) -> None:
        """Entries that this side never uses are left out: a joint dictionary has thousands."""
        found = int(self.uses[ids].count_nonzero())
        entries = int(self.uses[len(SPECIALS) :].count_nonzero())
        logger.info(
            f"word vectors for {self.lang} from {origin}: {found:,} of the {entries:,} dictionary "
            f"entries in use ({found / max(entries, 1):.1%}), and "
            f"{self.uses[ids].sum() / self.uses.sum().clamp(min=1):.1%} of training tokens"
        )


@torch.no_grad()
def start_from_word_vectors(network: Network, task: Any, value: str) -> None:
    """Rows that get no vector keep their random start, and so does an output layer of its own."""
    origins = _origins(value)
    with _one_thread():
        encoder, decoder = map(network.get_submodule, ("encoder", "decoder"))
        source = _Side(task, task.cfg.source_lang, task.src_dict, encoder)
        target = _Side(task, task.cfg.target_lang, task.tgt_dict, decoder)
        asked = {side: x for side, x in zip((source, target), origins, strict=True) if x}
        rows: dict[_Side, Rows] = {}
        for origin in dict.fromkeys(asked.values()):
            rows |= _rows(origin, [side for side in asked if asked[side] == origin])
    for side in rows:
        side.report(asked[side], rows[side].ids)
    if source.table is target.table and origins[0] != origins[1]:
        rows = _divided(rows, source, target)
    for side, (ids, values) in rows.items():
        side.table[ids] = values.to(side.table) * side.length


def _origins(value: str) -> list[Origin]:
    """The source's and the target's."""
    names = value.split(":") if ":" in value and not Path(value).is_file() else [value, value]
    if len(names) != 2 or not any(names):
        raise InputError(
            f"--word-vectors takes cbow, weighted-cbow, FILE or SOURCE_FILE:TARGET_FILE, "
            f"not {value!r}"
        )
    origins = [name if name in ("", *_IS_WEIGHTED) else Path(name).expanduser() for name in names]
    for origin in origins:
        if isinstance(origin, Path) and not origin.is_file():
            raise InputError(f"--word-vectors: {origin} is not a file, nor cbow or weighted-cbow")
    return origins


def _sample(task: Any, lang: str) -> list[Tensor]:
    if not (dataset := task.training_side(lang)):
        raise InputError(f"--word-vectors needs binarised training data for {lang}")
    order = np.random.default_rng(0).permutation(len(dataset))
    chosen = np.sort(order[dataset.sizes[order].cumsum() <= _MOST_TOKENS]).tolist()
    if dataset.supports_prefetch:  # fairseq's older format
        dataset.prefetch(chosen)
    return [dataset[index] for index in chosen]


def _rows(origin: Origin, sides: list[_Side]) -> dict[_Side, Rows]:
    if isinstance(origin, Path):
        own, borrowed = read_vectors(origin, {s for side in sides for s in side.symbols})
        logger.info(
            f"word vectors in {origin}: {len(own):,} dictionary entries are there, and "
            f"{len(borrowed):,} more in another case or without @@"
        )
    # Sides that share a table get one space.
    groups = [sides] if sides[0].table is sides[-1].table else [[side] for side in sides]
    rows: dict[_Side, Rows] = {}
    for group in groups:
        dim = group[0].table.size(1)
        if isinstance(origin, Path):
            made = rows_from_file(own, borrowed, group[0].symbols, dim)
        else:
            logger.info("word vectors: training %s on %s", origin, "+".join(s.lang for s in group))
            sentences = [sentence for side in group for sentence in side.sentences]
            made = rows_from_corpus(sentences, dim, _IS_WEIGHTED[origin])
        rows |= dict.fromkeys(group, made)
    if not any(side.uses[rows[side].ids].any() for side in sides):
        langs = " or ".join(side.lang for side in sides)
        if isinstance(origin, Path):
            raise InputError(f"{origin}: it has no word of the {langs} training text")
        raise InputError(f"--word-vectors {origin}: no {langs} word occurs {LEAST_USES} times")
    return rows


def _divided(rows: dict[_Side, Rows], source: _Side, target: _Side) -> dict[_Side, Rows]:
    """One table, and unrelated spaces, between which a mean would be meaningless. A symbol that
    both have goes to the side that uses it more, and none to a side that it is foreign to."""
    divided = {}
    for side, (ids, values) in rows.items():
        other = target if side is source else source
        is_contested = torch.isin(ids, rows[other].ids if other in rows else ids[:0])
        ours, theirs = side.uses[ids], other.uses[ids]
        kept = (ours >= theirs) | ((ours > 0) & ~is_contested)
        divided[side] = Rows(ids[kept], values[kept])
    return divided


@contextmanager
def _one_thread() -> Iterator[None]:
    """Sums depend on the number of threads, and every rank must get the same weights."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
