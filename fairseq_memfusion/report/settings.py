"""How a scored run was trained and searched, apart from its seed and where it ran."""

from contextlib import suppress
from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.runs.data import DataFolder
from fairseq_memfusion.runs.flags import as_arguments, as_table
from fairseq_memfusion.runs.scored import Scored

# None of these changes what is learnt or how it is searched.
_INCIDENTAL = (
    *("--distributed-", "--ddp-", "--device-id", "--cpu", "--num-workers", "--data-buffer-size"),
    *("--log-", "--no-progress-bar", "--tensorboard-", "--wandb-", "--keep-", "--no-epoch-check"),
    *("--user-dir", "--save-dir", "--bert-cache", "--bert-on-cpu", "--max-tokens-valid"),
)
_NOT_SEARCH = {"", "--task", "--gen-subset", "--source-lang", "--target-lang", "--input", "--nbest"}
_BATCH = {"--max-tokens", "--batch-size", "--update-freq", "--buffer-size"}
_DEVICES = "--distributed-world-size"


def seed_of(scored: Scored) -> str:
    return _training_flags(scored).get("--seed", "1")


def settings_of(scored: Scored) -> dict[str, str]:
    """By the name that is shown. A switch has "" for its value."""
    record, flags = scored.record, _training_flags(scored)
    settings = {"--arch": record.arch, "--size": record.size, "--recipe": record.recipe}
    settings |= {"data": record.data} | ({"--fp32": ""} if record.fp32 else {})
    if record.tokens_per_update:  # other batch flags then only cut an update into steps
        flags = {flag: value for flag, value in flags.items() if flag not in _BATCH}
        flags["--tokens-per-update"] = str(record.tokens_per_update)
    elif "-per-update" not in record.command:  # fairseq's own batches are for each device
        devices = as_table(record.command.split()) | flags
        settings["devices"] = devices.get(_DEVICES, "1")
    flags.pop("--seed", None)
    search = {k: v for k, v in scored.search.items() if k not in _NOT_SEARCH | _BATCH}
    search["--path"] = ":".join(path.name for path in scored.checkpoints)
    if len(scored.checkpoints) > 1:
        search["--path"] = f"ensemble of {len(scored.checkpoints)}"
    if "--rerank-with" in search:  # each seed has its own partner
        search["--rerank-with"] = ""
    for prefix, table in (("", flags), ("scored with ", search)):
        settings |= {prefix + flag: _plain(v) for flag, v in table.items() if _matters(flag)}
    return {name: str(value) for name, value in settings.items()}


def data_identity(path: str) -> str:
    """The same for copies of a data folder, as far as they are here to tell."""
    with suppress(InputError):
        return str(DataFolder(Path(path)).report.get("fingerprint", path))
    return path


def described(settings: dict[str, str]) -> str:
    return ", ".join(f"{name} {value}".strip() for name, value in settings.items())


def _training_flags(scored: Scored) -> dict[str, str]:
    return as_table([*as_arguments(scored.record.recipe_flags), *scored.record.user_flags])


def _matters(flag: str) -> bool:
    return not flag.startswith(_INCIDENTAL)


def _plain(value: str) -> str:
    """1e-3 is 0.001."""
    try:
        return f"{float(value):.12g}"
    except ValueError:
        return value
