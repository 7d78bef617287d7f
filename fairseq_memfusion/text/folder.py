"""Put a finished data folder in place, and never over anything that the user wants kept."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.analysis import Analysis
from fairseq_memfusion.text.pipeline import SETTINGS_FILE, TextPipeline
from fairseq_memfusion.text.report import REPORT_FILE
from fairseq_memfusion.text.splits import SPLITS

_STAGE = ".partial-"  # only a killed run leaves one behind
_OURS = re.compile(
    r"pipeline\.json|report\.json|user_dict\.txt|(dict|codes)\.\w+\.txt|(.*/)?\.DS_Store"
    r"|dropped\.jsonl|reverse_leaks\.txt"
    r"|raw|raw/(train|valid|test)\.(src|tgt|doc)|(train|valid|test)\.\w+-\w+\.\w+\.(bin|idx)"
    r"|analysis\.json|analysis\.(train|valid|test)\.(rows|sizes)\.npy|cache(/bert-.*)?"
    rf"|{re.escape(_STAGE)}.*"
)


def missing_files(folder: Path) -> list[str]:
    pipeline = TextPipeline.load(folder)
    source, target = pipeline.source_lang, pipeline.target_lang
    names = [f"raw/{split}.{side}" for split in SPLITS for side in ("src", "tgt")] + [
        f"{split}.{source}-{target}.{lang}.{kind}"
        for split in SPLITS
        for lang in (source, target)
        for kind in ("bin", "idx")
    ]
    return [name for name in names if not (folder / name).is_file()]


def is_up_to_date(out: Path, fingerprint: Callable[[int], str]) -> bool:
    """`fingerprint` gives that of the input, as a folder of some format would have it."""
    try:
        report = json.loads((out / REPORT_FILE).read_bytes())
        if report["fingerprint"] != fingerprint(TextPipeline.version(out)) or missing_files(out):
            return False
        return "analysis" not in report or _has_whole_analysis(out)
    except (InputError, OSError, ValueError, KeyError, TypeError):
        return False


def _has_whole_analysis(folder: Path) -> bool:
    analysis = Analysis.load(folder)
    return analysis is not None and all(analysis.split(name) for name in SPLITS)


def require_writable(out: Path, overwrite: bool) -> None:
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest}: not a folder that can be written to")
    if all(path.name.startswith(_STAGE) for path in out.glob("*")):
        return
    if not TextPipeline.exists(out):
        raise InputError(f"{out}: not empty, and not made by preprocess.sh; choose another --out")
    if not overwrite:
        raise InputError(
            f"{out}: holds other data, or is damaged; choose another --out or give --overwrite"
        )
    for path in out.rglob("*"):
        if not _OURS.fullmatch(path.relative_to(out).as_posix()):
            raise InputError(f"{path}: --overwrite would delete this; move it away first")


def publish(finished: Path, out: Path, overwrite: bool) -> None:
    """Move `finished` to `out`, which looks like a data folder only once it is whole."""
    require_writable(out, overwrite)
    out.mkdir(parents=True, exist_ok=True)
    # `out` itself stays, as it may be a mount point. The slow copy from another disk comes
    # first; after it there are only renames, with the file that marks a data folder last in.
    with tempfile.TemporaryDirectory(prefix=_STAGE, dir=out) as name:
        stage = Path(name)
        new = Path(shutil.move(finished, stage / "new"))
        for path in sorted(out.iterdir(), key=lambda path: path.name != SETTINGS_FILE):
            if path.name != stage.name:
                path.rename(stage / path.name)
        for path in sorted(new.iterdir(), key=lambda path: path.name == SETTINGS_FILE):
            path.rename(out / path.name)
