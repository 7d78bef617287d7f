"""Give a new data folder its tags and heads, from a tagger or from the user's CoNLL-U files."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.alignment import SPECIAL_TAGS, TAG_SETS, UNKNOWN, Word, align
from fairseq_memfusion.text.analysis import Analysis, TaggerRecord
from fairseq_memfusion.text.analysis_rows import NUMBER, write_rows
from fairseq_memfusion.text.conllu import read_conllu
from fairseq_memfusion.text.languages import is_chinese, same_language, script_of
from fairseq_memfusion.text.pairs import Corpus
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.settings import Settings
from fairseq_memfusion.text.splits import Split
from fairseq_memfusion.text.taggers import JIEBA, Tagger, load_tagger

_SAMPLE = 200  # training lines that show which tags a tagger gives
_FITS = 0.8  # the share of those tags that the CoNLL-U file must use too


class Analyser:
    """Checks its input when it is made, so that a mistake shows before the slow work."""

    def __init__(
        self,
        tagger: str | None,
        conllu: Sequence[Path],
        corpora: Mapping[str, Corpus],
        settings: Settings,
    ) -> None:
        self.notes: list[str] = []
        self.lang = settings.langs[0]
        self.tag_set: str | None = None  # of the data; `tagger_set` is that of new text
        self.has_heads = False
        if conllu and len(conllu) != len(corpora):
            flags = ", ".join(f"--{name}" for name in corpora)
            raise InputError(f"--conllu takes one file for each of {flags}, in that order")
        self.parses = {
            name: read_conllu(path, corpus)
            for path, (name, corpus) in zip(conllu, corpora.items(), strict=False)
        }
        self.tagger = None if tagger is None else self._load(tagger, settings)
        # Lines that will be dropped as too long could take the tagger minutes.
        lines = [pair.source[:1000] for pair in corpora["train"].pairs]
        sample = lines[:: 1 + len(lines) // _SAMPLE]
        tagged = list(chain.from_iterable(self.tagger.analyse(sample))) if self.tagger else []

        if conllu:
            given = list(chain.from_iterable(self.parses["train"].values()))
            self.has_heads = any(word.head is not None for word in given)
            self.tag_set = self.tagger_set = _fullest(given)
            if self.tagger:
                self._fit(self.tagger, tagged, given, conllu[0])
            self._note_gaps(conllu, given)
        elif self.tagger:
            self.has_heads = self.tagger.has_heads
            self.tag_set = self.tagger_set = _fullest(tagged)
        if not (self.tag_set or self.has_heads):
            origin = conllu[0] if conllu else f"--tagger {tagger}"
            raise InputError(f"{origin}: gives neither part-of-speech tags nor heads")

    def _load(self, name: str, settings: Settings) -> Tagger:
        if name == JIEBA and not is_chinese(self.lang):
            raise InputError(f"--tagger jieba is for a Chinese source, and --src is {self.lang}")
        tagger = load_tagger(name, settings.user_dict)
        mismatch = f"--tagger {name} is for {tagger.lang}, and --src is {self.lang}"
        scripts = {script_of(tagger.lang), script_of(self.lang)}
        if None not in scripts and len(scripts) > 1:
            raise InputError(mismatch)
        if tagger.lang != "xx" and not same_language(tagger.lang, self.lang):
            self.notes.append(f"warning: {mismatch}")  # they may be two codes for one language
        return tagger

    def _note_gaps(self, paths: Sequence[Path], given: list[Word]) -> None:
        kind = self.tag_set
        known = _tags(kind, given) if kind else set()
        for path, parses in zip(paths, self.parses.values(), strict=True):
            words = list(chain.from_iterable(parses.values()))
            if kind and (n := sum(getattr(word, kind) not in known for word in words)):
                self.notes.append(
                    f"warning: {path}: {n:,} word(s) get {UNKNOWN}, as their {kind.upper()} is _ "
                    "or is not in the training data"
                )
            if self.has_heads and (n := sum(word.head is None for word in words)):
                self.notes.append(f"warning: {path}: {n:,} word(s) with no head go under the root")

    def _fit(self, tagger: Tagger, tagged: list[Word], given: list[Word], path: Path) -> None:
        """Choose the column of the file and the kind of the tagger's tags that agree best."""
        if self.has_heads and not tagger.has_heads:
            raise InputError(
                f"{path} has heads, but --tagger {tagger.name} gives none for new text; "
                "choose a spaCy pipeline with a parser, or put _ in the HEAD column"
            )
        if not self.tag_set:
            return
        used = {kind: _tags(kind, given) for kind in TAG_SETS}
        shares = {
            (column, kind): sum(getattr(word, kind) in used[column] for word in tagged)
            / max(1, len(tagged))
            for column, kind in product(TAG_SETS, TAG_SETS)
        }
        best = max(shares, key=lambda choice: round(shares[choice], 1))  # XPOS, if about as good
        if shares[best] < _FITS:
            theirs = _tags(_fullest(tagged) or "xpos", tagged)
            raise InputError(
                f"{path} has tags such as {_some(used[self.tag_set])}, but --tagger {tagger.name} "
                f"gives {_some(theirs - used[self.tag_set])}; new text needs the same tag set"
            )
        self.tag_set, self.tagger_set = best

    def identity(self) -> str:
        """What the data folder's fingerprint needs beside the corpus and the settings."""
        tagger = self.tagger and [self.tagger.name, self.tagger.version]
        digest = hashlib.sha256(json.dumps(tagger).encode())
        for parses in self.parses.values():
            for words in parses.values():
                digest.update(json.dumps(words).encode())
        return digest.hexdigest()

    def write(
        self, folder: Path, pipeline: TextPipeline, splits: Mapping[str, Split]
    ) -> dict[str, Any]:
        """Return the report's entry. `splits` starts with train, which alone adds new tags."""
        ids = {tag: index for index, tag in enumerate(SPECIAL_TAGS)} if self.tag_set else {}
        tagger = self.tagger
        record = TaggerRecord(tagger.name, tagger.version, self.tagger_set) if tagger else None
        analysis = Analysis(folder, self.lang, list(ids), self.has_heads, record)

        def arrays(name: str, split: Split) -> Iterator[np.ndarray]:
            for text, words in zip(split.texts[0], self._words(name, split), strict=True):
                rows = align(words, self.tag_set, text, pipeline.spans(text, self.lang))
                if ids and name == "train":
                    for tag, _, _ in rows:
                        ids.setdefault(tag, len(ids))
                yield analysis.to_array(rows, ids)

        for name, split in splits.items():
            analysis.checksums[name] = write_rows(folder, name, arrays(name, split))
        if len(ids) > np.iinfo(NUMBER).max:
            raise InputError(f"{len(ids):,} different tags are too many to be parts of speech")
        analysis.tags = list(ids)
        analysis.save()
        return {
            "from": f"{record.name} {record.version}" if record and not self.parses else "CoNLL-U",
            "tag_set": self.tag_set,
            "tags": len(analysis.tags[len(SPECIAL_TAGS) :]),
            "heads": self.has_heads,
        }

    def _words(self, name: str, split: Split) -> Iterable[list[Word]]:
        if self.tagger and not self.parses:
            return self.tagger.analyse(split.texts[0])
        parses = self.parses["train" if split.from_train else name]
        # Normalising leaves every visible character in its place, which is all that these count.
        return (parses[pair] for pair in split.pairs)


def _tags(tag_set: str, words: Iterable[Word]) -> set[str]:
    return {getattr(word, tag_set) for word in words} - {""}


def _fullest(words: Sequence[Word]) -> str | None:
    """The tag set that the most words have a tag of."""
    counts = {kind: sum(bool(getattr(word, kind)) for word in words) for kind in TAG_SETS}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _some(tags: set[str]) -> str:
    return " ".join(sorted(tags, key=lambda tag: (not tag.isalpha(), tag))[:5]) or "none"
