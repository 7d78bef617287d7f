"""Everything but the corpus that decides what a data folder holds."""

from dataclasses import dataclass, field

from fairseq_memfusion.text.dictionary import Dictionary
from fairseq_memfusion.text.normalize import Normalizer

OPTIONAL_REASONS = ("copy", "duplicate", "swapped", "length_ratio", "in_held_out")  # to drop a pair


@dataclass(frozen=True)
class Settings:
    """The mappings are keyed by language, and hold only what the user gave."""

    langs: tuple[str, str]
    tokenized: bool = False
    whole_words: bool = False
    separate_vocab: bool = False
    merges: int | None = None
    max_length: int = 250
    cut_held_out: bool = False
    seed: int = 1
    vocab_sizes: dict[str, int] = field(default_factory=dict)
    user_dict: list[str] = field(default_factory=list)
    codes: dict[str, list[str]] = field(default_factory=dict)
    dictionaries: dict[str, Dictionary] = field(default_factory=dict)
    keep: tuple[str, ...] = ()
    normalize: bool = True
    chinese_script: str | None = None
    by_document: bool = False  # asked for. Documents that a header names are used if they suffice
    grows: bool = False  # the codes and dictionaries are a parent's, and are added to

    @property
    def normalizer(self) -> Normalizer:
        return Normalizer(self.normalize, self.chinese_script)
