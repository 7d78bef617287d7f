"""Tag and parse plain text with jieba or a spaCy pipeline."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Protocol

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.alignment import Word, visible
from fairseq_memfusion.text.chinese import ChineseCutter

JIEBA = "jieba"
_BATCH = 64  # spaCy's usual 256 or 1,000 is no faster on a CPU, and needs more memory
_UNUSED = [
    *("ner", "entity_ruler", "entity_linker", "span_ruler", "spancat", "span_finder"),
    *("lemmatizer", "trainable_lemmatizer", "textcat", "textcat_multilabel"),
]


class Tagger(Protocol):
    name: str  # what `load_tagger` takes, from any working folder
    version: str
    lang: str
    has_heads: bool

    def analyse(self, lines: Iterable[str]) -> Iterator[list[Word]]: ...


def load_tagger(name: str, user_dict: Sequence[str] = ()) -> Tagger:
    return JiebaTagger(user_dict) if name == JIEBA else SpacyTagger(name)


class JiebaTagger:
    name = JIEBA
    lang = "zh"
    has_heads = False

    def __init__(self, user_dict: Sequence[str]) -> None:
        self.version = metadata.version("jieba")
        self._cutter = ChineseCutter(user_dict)

    def analyse(self, lines: Iterable[str]) -> Iterator[list[Word]]:
        for line in lines:
            tagged = self._cutter.tag(line)
            yield _words((form, "", tag, None) for form, tag in tagged if visible(form))


class SpacyTagger:
    def __init__(self, name: str) -> None:
        try:
            import spacy
        except ImportError as error:
            raise InputError(
                f"--tagger {name} needs spaCy ({error}): pip install 'fairseq_memfusion[spacy]'"
            ) from None
        # As in spacy.load, a package comes first, so the working folder cannot change the choice.
        if spacy.util.is_package(name):
            self.name = name
        elif Path(name).is_dir():
            self.name = str(Path(name).resolve())
        else:
            raise InputError(
                f"--tagger {name}: not jieba, a folder or an installed spaCy pipeline; "
                "install one with: python -m spacy download NAME"
            )
        try:
            self._nlp = nlp = spacy.load(self.name, exclude=_UNUSED)
        except Exception as error:  # each component fails in a way of its own
            cause = " ".join(str(error).split())
            raise InputError(f"--tagger {name}: spaCy cannot load it: {cause}") from None
        # A pipeline that is trained again keeps its version number, which is mostly 0.0.0.
        weights = hashlib.sha256()
        for path in sorted(nlp.path.glob("*/model")):
            weights.update(path.read_bytes())
        self.version = f"{nlp.meta['version']} (weights {weights.hexdigest()[:8]})"
        self.lang = nlp.lang
        self.has_heads = any("token.head" in nlp.get_pipe_meta(n).assigns for n in nlp.pipe_names)

    def analyse(self, lines: Iterable[str]) -> Iterator[list[Word]]:
        for doc, line in self._nlp.pipe(map(self._input, lines), as_tuples=True, batch_size=_BATCH):
            if visible(doc.text) != visible(line):
                raise InputError(f"--tagger {self.name} changes the text of {line[:60]!r}")
            yield _words(
                (t.text, t.pos_, t.tag_, t.head.i if self.has_heads else None) for t in doc
            )

    def _input(self, line: str) -> tuple[str, str]:
        if len(line) > self._nlp.max_length:
            raise InputError(f"a line of {len(line):,} characters is too long for spaCy")
        return " ".join(line.split()), line  # spaCy would parse unusual white space as words


def _words(tokens: Iterable[tuple[str, str, str, int | None]]) -> list[Word]:
    words, end = [], 0
    for form, upos, xpos, head in tokens:
        start, end = end, end + len(visible(form))
        words.append(Word(start, end, upos, xpos, head))
    return words
