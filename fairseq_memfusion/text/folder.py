"""What a finished data folder holds, and whether it is up to date."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.outputs import OutputFolder
from fairseq_memfusion.text.analysis import Analysis
from fairseq_memfusion.text.pipeline import SETTINGS_FILE, TextPipeline
from fairseq_memfusion.text.report import REPORT_FILE
from fairseq_memfusion.text.splits import SPLITS
from fairseq_memfusion.text.weight_file import read_weights

_OURS = re.compile(
    r"pipeline\.json|report\.json|user_dict\.txt|(dict|codes)\.\w+\.txt|(.*/)?\.DS_Store"
    r"|dropped\.jsonl|reverse_leaks\.txt|raw/train\.weight"
    r"|raw|raw/(train|valid|test)\.(src|tgt|doc)|(train|valid|test)\.\w+-\w+\.\w+\.(bin|idx)"
    r"|analysis\.json|analysis\.(train|valid|test)\.(rows|sizes)\.npy|cache(/bert-.*)?"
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
        if train := report.get("splits", {}).get("train"):
            read_weights(out, train["kept"])
        return "analysis" not in report or _has_whole_analysis(out)
    except (InputError, OSError, ValueError, KeyError, TypeError, AttributeError):
        return False


def _has_whole_analysis(folder: Path) -> bool:
    analysis = Analysis.load(folder)
    return analysis is not None and all(analysis.split(name) for name in SPLITS)


DATA = OutputFolder("preprocess.sh", (SETTINGS_FILE,), _OURS, "holds other data, or is damaged")
