"""How a scored run was trained and searched, apart from its seed and where it ran."""

from collections.abc import Hashable
from contextlib import suppress
from functools import cache
from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.runs.data import DataFolder
from fairseq_memfusion.runs.flags import as_arguments, as_table
from fairseq_memfusion.runs.hydra_job import record_of
from fairseq_memfusion.runs.record import RunRecord
from fairseq_memfusion.runs.scored import Scored

# None of these changes what is learnt or how it is searched.
_INCIDENTAL = (
    *("--distributed-", "--ddp-", "--device-id", "--cpu", "--num-workers", "--data-buffer-size"),
    *("--log-", "--no-progress-bar", "--tensorboard-", "--wandb-", "--keep-", "--no-epoch-check"),
    *("--user-dir", "--save-dir", "--bert-cache", "--bert-on-cpu", "--max-tokens-valid"),
)
_DIRECTION = {"-s", "-t", "--source-lang", "--target-lang"}  # which all runs must share
_NOT_SEARCH = {"", "--task", "--gen-subset", "--input", "--nbest"}
_BATCH = {"--max-tokens", "--batch-size", "--update-freq", "--buffer-size"}
_DEVICES = "--distributed-world-size"


def seed_of(scored: Scored) -> str:
    return _training_flags(scored.record).get("--seed", "1")


class Settings:
    """Copies of a data folder go by the path of the first one seen. So do the parents, rerankers
    and members of ensembles that differ only by seed."""

    def __init__(self) -> None:
        self._first_path: dict[Hashable, str] = {}
        self._data_identity = cache(_data_identity)

    def of(self, scored: Scored) -> dict[str, str]:
        """By the name that is shown. A switch has "" for its value."""
        settings = self._of_training(scored.record)
        search = {k: v for k, v in scored.search.items() if k not in _NOT_SEARCH | _BATCH}
        search["--path"] = scored.checkpoints[0].name
        if scored.checkpoints[1:]:
            members = sorted(self._partner(path, scored) for path in scored.checkpoints)
            search["--path"] = ":".join(members)
        for table, flag in (settings, "--parent"), (search, "--rerank-with"):
            if flag in table:
                table[flag] = self._partner(Path(table[flag]), scored)
        return settings | {f"scored with {flag}": v for flag, v in _that_matter(search).items()}

    def _of_training(self, record: RunRecord) -> dict[str, str]:
        flags = _training_flags(record)
        settings = {"--arch": record.arch, "--size": record.size, "--recipe": record.recipe}
        data = self._first_path.setdefault(self._data_identity(record.data), record.data)
        settings |= {"data": data} | ({"--fp32": ""} if record.fp32 else {})
        if record.tokens_per_update:  # other batch flags then only cut an update into steps
            flags = {flag: value for flag, value in flags.items() if flag not in _BATCH}
            flags["--tokens-per-update"] = str(record.tokens_per_update)
        elif "-per-update" not in record.command:  # fairseq's own batches are for each device
            devices = as_table(record.command.split()) | flags
            settings["devices"] = devices.get(_DEVICES, "1")
        flags.pop("--seed", None)
        return {name: str(value) for name, value in (settings | _that_matter(flags)).items()}

    def _partner(self, path: Path, scored: Scored) -> str:
        """One that cannot be found, where it was or beside the run, is like no other."""
        run, checkpoint = (path.parent, path.name) if path.suffix == ".pt" else (path, "")
        for folder in run, scored.run.parent / run.name:
            with suppress(InputError):
                trained = frozenset(self._of_training(record_of(folder)).items())
                return self._first_path.setdefault((trained, checkpoint), str(path))
        return str(path)


def _data_identity(path: str) -> str:
    """The same for copies of a data folder, as far as they are here to tell."""
    with suppress(InputError):
        return str(DataFolder(Path(path)).report.get("fingerprint", path))
    return path


def described(settings: dict[str, str]) -> str:
    return ", ".join(f"{name} {value}".strip() for name, value in settings.items())


def _training_flags(record: RunRecord) -> dict[str, str]:
    return as_table([*as_arguments(record.recipe_flags), *record.user_flags])


def _that_matter(flags: dict[str, str]) -> dict[str, str]:
    kept = (flag for flag in flags if not (flag.startswith(_INCIDENTAL) or flag in _DIRECTION))
    return {flag: _plain(flags[flag]) for flag in kept}


def _plain(value: str) -> str:
    """1e-3 is 0.001."""
    try:
        return f"{float(value):.12g}"
    except ValueError:
        return value
