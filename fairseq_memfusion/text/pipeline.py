"""Plain text to a model's pieces and back, stored beside the data that it made."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.dictionary import (
    SPECIALS,
    Dictionary,
    dictionary_path,
    read_dictionary,
    write_dictionary,
)
from fairseq_memfusion.text.languages import file_code
from fairseq_memfusion.text.lines import (
    read_lines,
    read_versioned_json,
    write_lines,
    write_text_atomically,
)
from fairseq_memfusion.text.normalize import CONVERSIONS, Normalizer
from fairseq_memfusion.text.slots import SLOT_SYMBOLS
from fairseq_memfusion.text.spacing import ESCAPE, MARKS, located
from fairseq_memfusion.text.subwords import CONTINUED, Subwords, join_pieces
from fairseq_memfusion.text.words import WordCutter

FORMAT_VERSION = 2
SETTINGS_FILE = "pipeline.json"
USER_DICT_FILE = "user_dict.txt"
REVERSE_LEAKS_FILE = "reverse_leaks.txt"


class TextPipeline:
    """`codes` and `dictionaries` are keyed by language. With no codes, words stay whole."""

    def __init__(
        self,
        source_lang: str,
        target_lang: str,
        *,
        tokenized: bool = False,
        normalizer: Normalizer | None = None,
        user_dict: Sequence[str] = (),
        codes: Mapping[str, Sequence[str]] | None = None,
        dictionaries: Mapping[str, Dictionary] | None = None,
    ) -> None:
        self.source_lang = file_code(source_lang)
        self.target_lang = file_code(target_lang)
        self.tokenized = tokenized
        self.normalize = normalizer or Normalizer()
        self.user_dict = user_dict
        self.codes = codes or {}
        self.dictionaries = dictionaries or {}
        self.words = WordCutter(tokenized, user_dict)
        self.subwords = {
            lang: Subwords(self.codes.get(lang), self.dictionaries.get(lang, ()))
            for lang in (self.source_lang, self.target_lang)
        }

    def symbols(self, lang: str) -> list[str]:
        """By their ids, as fairseq numbers them."""
        return [*SPECIALS, *self.dictionaries[lang]]

    def encode(self, text: str, lang: str) -> str:
        """One line of text as pieces with spaces between them."""
        subwords = self._subwords(lang)
        return " ".join(subwords.cut(self.words.cut(self.normalize(text, lang), lang)))

    def spans(self, text: str, lang: str) -> list[tuple[int, int]]:
        """Where in `text`, which `normalize` has made, each piece of `encode` starts and ends.

        The glue mark's span is empty, and every piece of an escape has its one character.
        """
        subwords = self._subwords(lang)
        spans = []
        for word, start, end in located(self.words.cut(text, lang), text):
            pieces = subwords.cut([word])
            if word in MARKS or word.startswith(ESCAPE):
                spans += [(start, end)] * len(pieces)
            else:
                end = start
                for piece in pieces:
                    start, end = end, end + len(piece.removesuffix(CONTINUED))
                    spans.append((start, end))
        return spans

    def _subwords(self, lang: str) -> Subwords:
        subwords = self.subwords.get(file_code(lang))
        if subwords is None:
            raise InputError(f"the data is {self.source_lang}-{self.target_lang}, not {lang}")
        return subwords

    @property
    def has_slots(self) -> bool:
        both = self.dictionaries.values()
        return bool(both) and all(s in symbols for symbols in both for s in SLOT_SYMBOLS)

    def decode(self, pieces: str) -> str:
        """Undo `encode`, but for its normalisation, in either language."""
        return self.words.join(join_pieces(pieces.split()))

    def save(self, folder: Path) -> None:
        """Write everything that `load` needs, the fairseq dictionaries included."""
        files = {_codes_file(lang): codes for lang, codes in self.codes.items()}
        if self.user_dict:
            files[USER_DICT_FILE] = self.user_dict
        for name, lines in files.items():
            write_lines(folder / name, lines)
        for lang, symbols in self.dictionaries.items():
            write_dictionary(dictionary_path(folder, lang), symbols)
        settings = {
            "format_version": FORMAT_VERSION,
            "source_lang": self.source_lang,
            "target_lang": self.target_lang,
            "tokenized": self.tokenized,
            "normalize": self.normalize.tidies,
            "chinese_script": self.normalize.chinese_script,
            "sha256": {name: _checksum(lines) for name, lines in files.items()},
        }
        write_text_atomically(folder / SETTINGS_FILE, json.dumps(settings, indent=2) + "\n")

    @staticmethod
    def exists(data_dir: Path) -> bool:
        return (data_dir / SETTINGS_FILE).is_file()

    @staticmethod
    def version(data_dir: Path) -> int:
        return _read_settings(data_dir / SETTINGS_FILE)["format_version"]

    @classmethod
    def load(cls, data_dir: Path) -> "TextPipeline":
        if not cls.exists(data_dir):
            raise InputError(f"{data_dir}: no {SETTINGS_FILE}; make the folder with preprocess.sh")
        settings = _read_settings(data_dir / SETTINGS_FILE)
        langs = settings["source_lang"], settings["target_lang"]
        files = {}
        for name, checksum in settings["sha256"].items():
            files[name] = list(read_lines(data_dir / name))
            if _checksum(files[name]) != checksum:
                raise InputError(f"{data_dir / name}: damaged or changed since the data was made")
        return cls(
            *langs,
            tokenized=settings["tokenized"],
            normalizer=Normalizer(settings["normalize"], settings["chinese_script"]),
            user_dict=files.get(USER_DICT_FILE, ()),
            codes={lang: files[_codes_file(lang)] for lang in langs if _codes_file(lang) in files},
            dictionaries={lang: read_dictionary(dictionary_path(data_dir, lang)) for lang in langs},
        )


def _codes_file(lang: str) -> str:
    return f"codes.{lang}.txt"


def _checksum(lines: Sequence[str]) -> str:
    return hashlib.sha256("".join(f"{line}\n" for line in lines).encode()).hexdigest()


def _read_settings(path: Path) -> dict[str, Any]:
    settings = read_versioned_json(path, FORMAT_VERSION)
    if settings["format_version"] == 1:  # its models read text as it is
        settings |= {"normalize": False, "chinese_script": None}
    match settings:
        case {
            "source_lang": str(source),
            "target_lang": str(target),
            "tokenized": bool(),
            "normalize": bool(),
            "chinese_script": script,
            "sha256": dict(files),
        } if script in (None, *CONVERSIONS):
            if set(files) <= {
                USER_DICT_FILE,
                *(_codes_file(file_code(c)) for c in (source, target)),
            }:
                return settings
    raise InputError(f"{path}: damaged (a setting is missing or wrong)")
