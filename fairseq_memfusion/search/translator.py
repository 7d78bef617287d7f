"""Plain text in, plain text out, from one model folder or an ensemble of them."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property, partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.processes import usable_cores
from fairseq_memfusion.search.batches import BatchEngine, search
from fairseq_memfusion.search.beam import Hypothesis, Settings
from fairseq_memfusion.search.folder import ModelFolder
from fairseq_memfusion.search.graphs import CAN_RUN, GraphEngine
from fairseq_memfusion.search.lines import Line, LineEncoder, by_line, report, searched
from fairseq_memfusion.text.filling import Missing
from fairseq_memfusion.text.glossary import Terms, load_glossary
from fairseq_memfusion.text.marking import Marker, require_taught_alike
from fairseq_memfusion.text.segments import Lengths, Segmenter

logger = logging.getLogger(__name__)

Folder = str | os.PathLike[str]

MOST_BEAM = 100
# With a price, placing a slot would prune the hypotheses that place it later.
FAST: dict[str, Any] = {"margin": 0.1, "prune": 1.5, "slot_price": 0.0}
_MOST_THREADS = 16  # beyond this they would only wait for Python's lock
_WINDOW = 2048  # lines that are sorted by length together
_WINDOW_CHARACTERS = 400_000


@dataclass(frozen=True)
class Translation:
    """`score` is the log-probability for each token. The rest is there if it was asked for."""

    text: str
    score: float
    source_pieces: list[str] = field(default_factory=list)
    target_pieces: list[str] = field(default_factory=list)
    alignment: list[int] = field(default_factory=list)  # each target piece's source piece
    # For each sentence of the line: [its target pieces + 1, its source pieces + 1].
    attention: list[np.ndarray] = field(default_factory=list, compare=False, repr=False)
    missing: list[Missing] = field(default_factory=list)  # terms, numbers and identifiers


class Translator:
    """Gives one line for each line, in order. See docs/translating.md."""

    def __init__(
        self,
        folders: list[ModelFolder],
        settings: Settings,
        fast: bool,
        device: str,
        threads: int,
        split: bool,
        marker: Marker,
        reranker: ModelFolder | None = None,
        diverse: bool = False,
    ) -> None:
        self._folders, self._settings, self._diverse = folders, settings, diverse
        self._fast, self._device, self._threads = fast, device, threads
        first = folders[0]
        self.source_lang, self.target_lang = first.record.source_lang, first.record.target_lang
        self._pipeline = first.pipeline
        self._symbols = self._pipeline.symbols(self.target_lang)
        self._stored: BatchEngine | None = None
        annotators = []
        if CAN_RUN and device == "cpu" and len(folders) == 1 and (files := first.graph_files()):
            self._stored = GraphEngine(files, threads, fast)
        else:
            annotators = [annotator.of_lines for annotator in self._in_torch[1]]
        self._search = search
        if reranker or diverse:
            self._search, more = self._rescoring(reranker)
            annotators += [annotator.of_lines for annotator in more]
        lengths = Lengths(
            *map(min, zip(*(astuple(f.record.lengths) for f in folders), strict=True))
        )
        segmenter = Segmenter(marker, lengths, split)
        self._encode = LineEncoder(segmenter, annotators)

    @classmethod
    def load(
        cls,
        *folders: Folder | Sequence[Folder],
        fast: bool = False,
        split: bool = True,
        copy: bool = True,
        glossary: Terms | None = None,
        glossary_encoding: str | None = None,
        rerank: Folder | None = None,
        diverse: bool = False,
        beam: int | None = None,
        length_penalty: float = 1.0,
        device: str = "cpu",
        threads: int | None = None,
    ) -> "Translator":
        """Several folders, given one by one or as a list, are an ensemble."""
        paths = [p for f in folders for p in ([f] if isinstance(f, str | os.PathLike) else f)]
        if not paths:
            raise InputError("give at least one model folder")
        opened = [ModelFolder(Path(path).absolute()) for path in paths]
        reranker = None if rerank is None else ModelFolder(Path(rerank).absolute())
        everyone = [*opened, *filter(None, [reranker])]
        if diverse and everyone[1:]:
            raise InputError("diverse translations take one model, and no reranking")
        for other in everyone[1:]:
            if _text_side(other) != _text_side(opened[0]):
                raise InputError(
                    f"{opened[0].path} and {other.path} differ in direction, dictionaries or text "
                    "pipeline: models that work together must be trained on one data folder"
                )
        beam = opened[0].record.beam if beam is None else beam
        threads = min(usable_cores(), _MOST_THREADS) if threads is None else threads
        _require("beam", beam, 1, MOST_BEAM)
        _require("threads", threads, 1, 1024)
        _require("length penalty", length_penalty, -10, 10, Real)
        settings = Settings(beam, length_penalty=length_penalty, **(FAST if fast else {}))
        pipeline, record = opened[0].pipeline, opened[0].record
        langs = record.source_lang, record.target_lang
        terms = (
            None
            if glossary is None
            else load_glossary(glossary, langs, glossary_encoding, pipeline)
        )
        taught = [folder.record.knows_slots for folder in everyone]
        require_taught_alike(taught, copy)
        marker = Marker(pipeline, record.source_lang, all(taught), copy, terms)
        return cls(opened, settings, fast, str(device), threads, split, marker, reranker, diverse)

    def translate(self, lines: Iterable[str]) -> list[str]:
        return list(self.stream(lines))

    def stream(self, lines: Iterable[str]) -> Iterator[str]:
        """Holds only a few thousand lines at a time. What a line lacks is logged as a warning."""
        numbered = enumerate(self.hypotheses(lines), 1)
        return (_reported(number, found[0]) for number, found in numbered)

    def hypotheses(
        self, lines: Iterable[str], nbest: int = 1, alignments: bool = False
    ) -> Iterator[list[Translation]]:
        """For each line, up to `nbest` translations, best first."""
        if isinstance(lines, str):
            raise TypeError("give a list of lines, such as [text] or text.splitlines()")
        _require("nbest", nbest, 1, MOST_BEAM)
        if alignments and not any(n.has_attention for n in self._in_torch[0].steps.networks):
            raise InputError(f"{self._folders[0].path} has no attention to align by")
        if alignments and self._diverse:
            raise InputError("diverse translations have no alignments")
        settings = replace(self._settings, nbest=nbest)
        if nbest > 1 and not self._diverse:  # pruning would leave few to list
            settings = replace(settings, beam=max(settings.beam, nbest), prune=None)
        windows = (self._of_window(window, settings, alignments) for window in _windows(lines))
        return (found for window in windows for found in window)

    @cached_property
    def _in_torch(self) -> tuple[Any, list[Any]]:
        """The `Engines`, and the annotators. Importing torch takes longer than all else."""
        from fairseq_memfusion.search.engines import Engines
        from fairseq_memfusion.search.networks import load_networks

        steps, annotators = load_networks(self._folders, self._device)
        return Engines(steps, self._threads, self._fast), annotators

    def _rescoring(self, reranker: ModelFolder | None) -> tuple[Any, list[Any]]:
        """What takes the place of `search`, and the annotators that it needs."""
        from fairseq_memfusion.search.networks import load_networks, require_same_annotations
        from fairseq_memfusion.search.rescoring import HeadSearch, Reranker, require_room

        if reranker is None:
            return HeadSearch(self._in_torch[0].steps, self._threads, self._fast).search, []
        require_room(_limits(reranker), list(map(_limits, self._folders)))
        steps, annotators = load_networks([reranker], self._device)
        if annotators:
            require_same_annotations([*self._in_torch[1], *annotators])
        return Reranker(steps.networks[0]).search, annotators

    def _of_window(
        self, texts: list[str], settings: Settings, alignments: bool
    ) -> Iterator[list[Translation]]:
        lines = self._encode(texts)
        engine = None if alignments else self._stored
        engine = engine or self._in_torch[0].choose(sum(len(x.sources) for x in lines), alignments)
        beams = searched(lines, partial(self._search, engine, settings=settings), self._pieces)
        all_ways = by_line(
            lines, beams, lambda hypothesis: hypothesis.score, settings.nbest, self._diverse
        )
        for line, ways in zip(lines, all_ways, strict=True):
            yield [self._joined(line, parts, score) for score, parts in ways]

    def _pieces(self, hypothesis: Hypothesis) -> list[str]:
        return [self._symbols[token] for token in hypothesis.tokens[:-1]]

    def _joined(self, line: Line, parts: list[Hypothesis], score: float) -> Translation:
        words: list[str] = []
        missing: list[Missing] = []
        source: list[str] = []
        target: list[str] = []
        alignment: list[int] = []
        attention = []
        for part, segment in zip(parts, line.segments, strict=True):
            pieces = self._pieces(part)
            filled, left_out = segment.fill(pieces)
            words += filled
            missing += left_out
            if part.attention is not None:
                shown = self._encode.source.shown(segment, pieces, filled)
                attention.append(weights := shown.attention(part.attention))
                alignment += (len(source) + weights[:-1, :-1].argmax(1)).tolist()
                source += segment.pieces
                target += shown.pieces
        text = self._pipeline.words.join(words)
        return Translation(text, score, source, target, alignment, attention, missing)


def _reported(number: int, translation: Translation) -> str:
    if translation.missing:
        logger.warning(report(number, translation.missing))
    return translation.text


def _windows(lines: Iterable[str]) -> Iterator[list[str]]:
    window, characters = [], 0
    for line in lines:
        window.append(line)
        characters += len(line)
        if len(window) == _WINDOW or characters > _WINDOW_CHARACTERS:
            yield window
            window, characters = [], 0
    if window:
        yield window


def _limits(folder: ModelFolder) -> list[int]:
    return [folder.record.settings[f"max_{side}_positions"] for side in ("source", "target")]


def _text_side(folder: ModelFolder) -> tuple[Any, ...]:
    pipeline, record = folder.pipeline, folder.record
    symbols = {lang: list(dictionary) for lang, dictionary in pipeline.dictionaries.items()}
    cutting = pipeline.tokenized, pipeline.normalize, pipeline.codes, list(pipeline.user_dict)
    return record.source_lang, record.target_lang, symbols, cutting


def _require(name: str, value: float, least: float, most: float, kind: type = Integral) -> None:
    if not (isinstance(value, kind) and least <= value <= most):
        number = "a whole number" if kind is Integral else "a number"
        raise InputError(f"the {name} is {value!r}, and must be {number} from {least} to {most}")
