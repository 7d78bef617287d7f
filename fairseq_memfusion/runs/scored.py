"""`RUN/SPLIT.json` and `RUN/SPLIT.hyp`: a run's scores, and the translations that got them."""

import hashlib
import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.runs.flags import as_table, without
from fairseq_memfusion.runs.history import History
from fairseq_memfusion.runs.hydra_job import record_of
from fairseq_memfusion.runs.record import RunRecord
from fairseq_memfusion.text.lines import read_lines

METRICS = "bleu", "chrf"


def checksum_of(*sides: Sequence[str]) -> str:
    """Of a test set's sources and references, wherever they lie and however they were cut."""
    return hashlib.sha256(json.dumps(list(map(list, sides))).encode()).hexdigest()


def _in_any_clone(command: str) -> list[str]:
    return without(shlex.split(command), ["--user-dir"])


def is_up_to_date(hyp: Path, command: str, sides: Sequence[Path], inputs: Sequence[Path]) -> bool:
    """Whether this command made `hyp` of this text, after its other `inputs` last changed."""
    try:
        scores = _read_scores(hyp.with_suffix(".json"))
    except InputError:
        return False
    return (
        hyp.is_file()
        and _in_any_clone(str(scores["command"])) == _in_any_clone(command)
        and scores.get("text_sha256") == checksum_of(*(list(read_lines(side)) for side in sides))
        and all(path.stat().st_mtime <= hyp.stat().st_mtime for path in inputs if path.exists())
    )


@dataclass(eq=False)
class Scored:
    """What earlier versions did not record, and what was not copied, is None."""

    path: Path  # of the scores
    record: RunRecord
    scores: dict[str, float]  # by metric, as are the signatures
    signatures: dict[str, str]
    sentences: int
    search: dict[str, str]  # the flags of the command, and at "" its data folder
    checksum: str | None
    sentences_per_second: float | None
    updates: int | None  # that the run had when it was scored
    translations: list[str] | None

    @classmethod
    def load(cls, given: Path, split: str) -> "Scored":
        """`given` is a run, or one of the two files that evaluate.sh writes."""
        if not given.exists():
            raise InputError(f"{given}: no such run")
        if not given.is_dir() and given.suffix not in (".json", ".hyp"):
            raise InputError(f"{given}: neither a run folder nor a .json or .hyp file in one")
        path = given / f"{split}.json" if given.is_dir() else given.with_suffix(".json")
        record = record_of(path.parent)
        if not path.is_file():
            raise InputError(f"{path.parent} has no {path.name}: score it with evaluate.sh")
        found, hyp = _read_scores(path), path.with_suffix(".hyp")
        translations = list(read_lines(hyp)) if hyp.is_file() else None
        if translations is not None and len(translations) != found["sentences"]:
            raise InputError(
                f"{hyp} has {len(translations):,} lines, and {found['sentences']:,} were scored: "
                "copy it again, or run evaluate.sh"
            )
        return cls(
            path,
            record,
            {metric: found[metric] for metric in METRICS},
            {metric: found[f"{metric}_signature"] for metric in METRICS},
            found["sentences"],
            as_table(shlex.split(found["command"])[1:]),
            found.get("text_sha256"),
            found.get("sentences_per_second"),
            found.get("updates"),
            translations,
        )

    @property
    def run(self) -> Path:
        return self.path.parent

    @property
    def variant(self) -> str:
        """`beam10` of `test.beam10.json`."""
        return self.path.stem.partition(".")[2]

    @property
    def split(self) -> str:
        return self.path.name.partition(".")[0]

    @property
    def langs(self) -> tuple[str, str]:
        return self.search["--source-lang"], self.search["--target-lang"]

    @property
    def checkpoints(self) -> list[Path]:
        """Where they were when it was scored."""
        return [Path(path) for path in self.search["--path"].split(":")]

    @property
    def is_one_model(self) -> bool:
        return len(self.checkpoints) == 1 and "--rerank-with" not in self.search

    @property
    def is_of_documents(self) -> bool:
        return "--input" in self.search

    @cached_property
    def history(self) -> History:
        """Empty for an ensemble, of whose size and time the first run's log knows only a part."""
        return History.read(self.run) if self.is_one_model else History()


def _read_scores(path: Path) -> dict[str, Any]:
    try:
        found = json.loads("\n".join(read_lines(path)))
        is_whole = (
            all(0 <= found[m] <= 100.001 and type(found[f"{m}_signature"]) is str for m in METRICS)
            and type(found["sentences"]) is int
            and found["sentences"] > 0
            and all((found.get(key) or 0) >= 0 for key in ("sentences_per_second", "updates"))
            and isinstance(found.get("text_sha256", ""), str)
            and {"", "--path", "--source-lang", "--target-lang"}
            <= as_table(shlex.split(str(found["command"]))[1:]).keys()
        )
    except ValueError as error:
        raise InputError(f"{path}: damaged ({error})") from None
    except (KeyError, TypeError):
        is_whole = False
    if not is_whole:
        raise InputError(f"{path}: damaged, or not a file of scores that evaluate.sh wrote")
    return found
