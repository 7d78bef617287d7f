"""The part-of-speech tags and dependency heads of a data folder's source side.

A sentence is an array [pieces + 1, 3], whose last row is the end mark. The columns are the tag's
id, the first piece of the piece's word, and the first piece of that word's head. See docs/tags.md.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.alignment import SPECIAL_TAGS, TAG_SETS, UNKNOWN, Row, align
from fairseq_memfusion.text.analysis_rows import Rows
from fairseq_memfusion.text.lines import read_versioned_json, write_text_atomically
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.taggers import load_tagger

FORMAT_VERSION = 1
ANALYSIS_FILE = "analysis.json"

# Kept outside `Analysis`, which stays small enough to pickle.
_cached_tagger = lru_cache(maxsize=2)(load_tagger)


@dataclass(frozen=True)
class TaggerRecord:
    name: str
    version: str
    tag_set: str | None


@dataclass
class Analysis:
    folder: Path
    lang: str
    tags: list[str]  # by id, starting with SPECIAL_TAGS; empty if there are only heads
    has_heads: bool
    tagger: TaggerRecord | None  # None if there was only CoNLL-U
    checksums: dict[str, list[int]] = field(default_factory=dict)  # by split

    @classmethod
    def load(cls, folder: Path) -> "Analysis | None":
        path = folder / ANALYSIS_FILE
        if not path.exists():
            return None
        match read_versioned_json(path, FORMAT_VERSION):
            case {
                "lang": str(lang),
                "tags": list(tags),
                "has_heads": bool(has_heads),
                "tagger": None | {"name": str(), "version": str(), "tag_set": _} as found,
                "checksums": dict(checksums),
            } if (
                tuple(tags[: len(SPECIAL_TAGS)]) in ((), SPECIAL_TAGS)
                and all(isinstance(tag, str) for tag in tags)
                and all(isinstance(pair, list) and len(pair) == 2 for pair in checksums.values())
                and (not found or found["tag_set"] in (*TAG_SETS, None))
            ):
                tagger = found and TaggerRecord(found["name"], found["version"], found["tag_set"])
                return cls(folder, lang, tags, has_heads, tagger or None, checksums)
        raise InputError(f"{path}: damaged (a setting is missing or wrong)")

    def save(self) -> None:
        settings = {"format_version": FORMAT_VERSION, **asdict(self)}
        del settings["folder"]
        write_text_atomically(self.folder / ANALYSIS_FILE, json.dumps(settings, indent=2) + "\n")

    def split(self, name: str, sizes: Sequence[int] | np.ndarray | None = None) -> Rows:
        """The split's sentences in order. Give the `sizes` of fairseq's data to check the fit."""
        if name not in self.checksums:
            known = ", ".join(self.checksums)
            raise InputError(f"{self.folder}: no tags or heads for {name!r}, only for {known}")
        rows = Rows(self.folder, name, self.checksums[name])
        if rows.largest_tag() >= max(1, len(self.tags)):
            raise InputError(f"{self.folder / ANALYSIS_FILE}: damaged (tags are missing)")
        if sizes is not None and not np.array_equal(rows.sizes, sizes):
            raise InputError(
                f"{self.folder}: the tags of {name!r} do not fit its sentences' lengths; "
                "run preprocess.sh again with --overwrite"
            )
        return rows

    def of_lines(self, lines: list[str], pipeline: TextPipeline) -> list[np.ndarray]:
        """Analyse raw text. The tagger is loaded on the first call, even with no lines."""
        if self.tagger is None:
            raise InputError(
                f"{self.folder}: its tags and heads came from CoNLL-U files, so new text cannot "
                "be analysed; run preprocess.sh again with --tagger as well"
            )
        inside = self.folder / self.tagger.name  # where a model folder keeps its own
        name = str(inside.absolute()) if inside.is_dir() else self.tagger.name
        try:
            tagger = _cached_tagger(name, tuple(pipeline.user_dict))
        except InputError as error:
            raise InputError(f"{self.folder / ANALYSIS_FILE}: {error}") from None
        if tagger.version != self.tagger.version:
            raise InputError(
                f"{self.folder} was made with --tagger {tagger.name} {self.tagger.version}, but "
                f"{tagger.version} is here; install the first, or prepare the data and train again"
            )
        ids = {tag: index for index, tag in enumerate(self.tags)}
        lines = [pipeline.normalize(line, self.lang) for line in lines]
        return [
            self.to_array(
                align(words, self.tagger.tag_set, line, pipeline.spans(line, self.lang)),
                ids,
            )
            for line, words in zip(lines, tagger.analyse(lines), strict=True)
        ]

    def to_array(self, rows: Sequence[Row], ids: Mapping[str, int]) -> np.ndarray:
        array = np.zeros((len(rows), 3), np.int64)
        if ids:
            array[:, 0] = [ids.get(row[0], ids[UNKNOWN]) for row in rows]
        if self.has_heads:
            array[:, 1:] = [row[1:] for row in rows]
        return array
