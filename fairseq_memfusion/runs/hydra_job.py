"""A job of `fairseq-hydra-train` as a run, so that it can be scored and reported."""

from pathlib import Path
from typing import Any

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.runs.flags import Flags
from fairseq_memfusion.runs.record import RECORD_FILE, RunRecord

_CONFIG_FILE = ".hydra/config.yaml"


def record_of(run: Path) -> RunRecord:
    """Of a folder that train.sh or Hydra made."""
    path = run / _CONFIG_FILE
    if (run / RECORD_FILE).exists() or not path.is_file():
        return RunRecord.load(run)
    from omegaconf import OmegaConf  # only now: it takes a tenth of a second

    try:
        config: Any = OmegaConf.to_container(OmegaConf.load(path))
        task, model = config["task"], config["model"]
        data, arch, size = task.pop("data"), model.pop("_name"), model.pop("size", None)
    except Exception as error:  # YAML's errors and OmegaConf's have no other base in common
        raise InputError(f"{path}: damaged ({' '.join(str(error).split())})") from None
    flags: Flags = {
        "--" + (section if key == "_name" else str(key)).replace("_", "-"): value
        for section, settings in config.items()
        if isinstance(settings, dict)
        for key, value in settings.items()
        if value is not None and value is not False and not isinstance(value, dict)
    }
    record = RunRecord(str(data), str(arch), size or "", "default", flags, [], None, False)
    record.source_lang, record.target_lang = task.get("source_lang"), task.get("target_lang")
    return record
