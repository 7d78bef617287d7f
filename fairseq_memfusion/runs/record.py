"""`RUN/run.json`: what a run was started with, so that it resumes and is scored the same way."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.runs.flags import Flags, names, without
from fairseq_memfusion.text.lines import write_text_atomically

FORMAT_VERSION = 1
RECORD_FILE = "run.json"
_LENGTH_FLAGS = {"--max-update", "--max-epoch"}


@dataclass
class RunRecord:
    data: str
    arch: str
    size: str
    recipe: str
    recipe_flags: Flags  # as they were at the start, whatever a later release recommends
    user_flags: list[str]
    tokens_per_update: int | None  # None where the batch is set in sentences, or by the user
    fp32: bool
    # Flags given on resuming. They last only once they have trained, so a bad one cannot stick.
    trial_flags: list[str] = field(default_factory=list)
    source_lang: str = ""
    target_lang: str = ""
    updates: int = 0
    command: str = ""
    versions: dict[str, str] = field(default_factory=dict)

    def all_user_flags(self) -> list[str]:
        replaced = names(self.trial_flags)
        if replaced & _LENGTH_FLAGS:
            replaced |= _LENGTH_FLAGS
        return without(self.user_flags, replaced) + self.trial_flags

    def keep_trial_flags(self) -> None:
        self.user_flags, self.trial_flags = self.all_user_flags(), []

    def save(self, run: Path) -> None:
        content = {"format_version": FORMAT_VERSION} | asdict(self)
        write_text_atomically(run / RECORD_FILE, json.dumps(content, indent=2) + "\n")

    @classmethod
    def load(cls, run: Path) -> "RunRecord":
        path = run / RECORD_FILE
        if not path.is_file():
            raise InputError(f"{run} has no {RECORD_FILE}: it is not a folder that train.sh made")
        try:
            content: dict[str, Any] = json.loads(path.read_bytes())
            if (version := content.pop("format_version")) > FORMAT_VERSION:
                raise InputError(f"{path}: format {version} needs a newer fairseq_memfusion")
            record = cls(**content)
            texts = record.data, record.arch, record.command, *record.user_flags
            tables = record.recipe_flags, record.versions
            if {*map(type, texts)} != {str} or {*map(type, tables)} != {dict}:
                raise TypeError("a setting is of the wrong kind")
            return record
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path}: damaged ({error})") from None
