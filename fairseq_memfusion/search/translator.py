"""Plain text in, plain text out, from one model folder or an ensemble of them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from itertools import islice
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
from fairseq_memfusion.search.lines import Line, LineEncoder, best_combinations
from fairseq_memfusion.text.dictionary import SPECIALS
from fairseq_memfusion.text.segments import Lengths, Segmenter

Folder = str | os.PathLike[str]

MOST_BEAM = 100
FAST: dict[str, Any] = {"margin": 0.1, "prune": 1.5}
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
    ) -> None:
        self._folders, self._settings = folders, settings
        self._fast, self._device, self._threads = fast, device, threads
        first = folders[0]
        self.source_lang, self.target_lang = first.record.source_lang, first.record.target_lang
        self._pipeline = first.pipeline
        self._symbols = [*SPECIALS, *self._pipeline.dictionaries[self.target_lang]]
        self._stored: BatchEngine | None = None
        annotators = []
        if CAN_RUN and device == "cpu" and len(folders) == 1 and (files := first.graph_files()):
            self._stored = GraphEngine(files, threads, fast)
        else:
            annotators = [annotator.of_lines for annotator in self._in_torch[1]]
        lengths = Lengths(
            *map(min, zip(*(astuple(f.record.lengths) for f in folders), strict=True))
        )
        segmenter = Segmenter(self._pipeline, self.source_lang, lengths, split)
        self._encode = LineEncoder(segmenter, annotators)

    @classmethod
    def load(
        cls,
        *folders: Folder | Sequence[Folder],
        fast: bool = False,
        split: bool = True,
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
        for other in opened[1:]:
            if _text_side(other) != _text_side(opened[0]):
                raise InputError(
                    f"{opened[0].path} and {other.path} differ in direction, dictionaries or text "
                    "pipeline: an ensemble's models must be trained on one data folder"
                )
        beam = opened[0].record.beam if beam is None else beam
        threads = min(usable_cores(), _MOST_THREADS) if threads is None else threads
        _require("beam", beam, 1, MOST_BEAM)
        _require("threads", threads, 1, 1024)
        _require("length penalty", length_penalty, -10, 10, Real)
        settings = Settings(beam, length_penalty=length_penalty, **(FAST if fast else {}))
        return cls(opened, settings, fast, str(device), threads, split)

    def translate(self, lines: Iterable[str]) -> list[str]:
        return list(self.stream(lines))

    def stream(self, lines: Iterable[str]) -> Iterator[str]:
        """Holds only a few thousand lines at a time."""
        return (found[0].text for found in self.hypotheses(lines))

    def hypotheses(
        self, lines: Iterable[str], nbest: int = 1, alignments: bool = False
    ) -> Iterator[list[Translation]]:
        """For each line, up to `nbest` translations, best first."""
        if isinstance(lines, str):
            raise TypeError("give a list of lines, such as [text] or text.splitlines()")
        _require("nbest", nbest, 1, MOST_BEAM)
        if alignments and not any(n.has_attention for n in self._in_torch[0].steps.networks):
            raise InputError(f"{self._folders[0].path} has no attention to align by")
        settings = self._settings
        if nbest > 1:  # pruning would leave few to list
            settings = replace(settings, nbest=nbest, beam=max(settings.beam, nbest), prune=None)
        windows = (self._of_window(window, settings, alignments) for window in _windows(lines))
        return (found for window in windows for found in window)

    @cached_property
    def _in_torch(self) -> tuple[Any, list[Any]]:
        """The `Engines`, and the annotators. Importing torch takes longer than all else."""
        from fairseq_memfusion.search.engines import Engines
        from fairseq_memfusion.search.networks import load_networks

        steps, annotators = load_networks(self._folders, self._device)
        return Engines(steps, self._threads, self._fast), annotators

    def _of_window(
        self, texts: list[str], settings: Settings, alignments: bool
    ) -> Iterator[list[Translation]]:
        lines = self._encode(texts)
        sources = [source for line in lines for source in line.sources]
        engine = None if alignments else self._stored
        engine = engine or self._in_torch[0].choose(len(sources), alignments)
        results = iter(search(engine, sources, settings))
        for line in lines:
            beams = list(islice(results, len(line.sources)))
            ways = best_combinations([[h.score for h in beam] for beam in beams], settings.nbest)
            yield [
                self._joined(line, [b[i] for b, i in zip(beams, picks, strict=True)], score)
                for score, picks in ways
            ]

    def _joined(self, line: Line, parts: list[Hypothesis], score: float) -> Translation:
        pieces = [self._symbols[token] for part in parts for token in part.tokens[:-1]]
        text = self._pipeline.decode(" ".join(pieces))
        attention = [part.attention for part in parts if part.attention is not None]
        if not attention:
            return Translation(text, score)
        source: list[str] = []
        alignment: list[int] = []
        for weights, own in zip(attention, line.pieces, strict=True):
            alignment += (len(source) + weights[:-1, :-1].argmax(1)).tolist()
            source += own
        return Translation(text, score, source, pieces, alignment, attention)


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


def _text_side(folder: ModelFolder) -> tuple[Any, ...]:
    pipeline, record = folder.pipeline, folder.record
    symbols = {lang: list(dictionary) for lang, dictionary in pipeline.dictionaries.items()}
    cutting = pipeline.tokenized, pipeline.normalize, pipeline.codes, list(pipeline.user_dict)
    return record.source_lang, record.target_lang, symbols, cutting


def _require(name: str, value: float, least: float, most: float, kind: type = Integral) -> None:
    if not (isinstance(value, kind) and least <= value <= most):
        number = "a whole number" if kind is Integral else "a number"
        raise InputError(f"the {name} is {value!r}, and must be {number} from {least} to {most}")
