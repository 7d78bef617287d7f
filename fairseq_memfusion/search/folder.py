"""A model folder: its settings, and the checksums that show it to be whole. No torch is needed."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.models.presets import ARCHITECTURES
from fairseq_memfusion.text.lines import read_versioned_json, write_text_atomically
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.segments import Lengths

FORMAT_VERSION = 2
MODEL_FILE = "model.json"
BERT_FOLDER, TAGGER_FOLDER = "bert", "tagger"
_OWN_CHECKSUM = "sha256_of_the_above"


@dataclass(frozen=True)
class ModelRecord:
    source_lang: str
    target_lang: str
    arch: str
    settings: dict[str, Any]  # every field of the family's config
    lengths: Lengths
    beam: int
    origin: dict[str, Any]  # for the reader alone
    sha256: dict[str, str] = field(default_factory=dict)  # of every other file
    knows_slots: bool = False  # as in format 1, which lacks it


def write_record(folder: Path, record: ModelRecord) -> None:
    """Last of all, as it vouches for whatever else the folder holds."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    checksums = {p.relative_to(folder).as_posix(): _checksum(p.read_bytes()) for p in files}
    content = {"format_version": FORMAT_VERSION, **asdict(record), "sha256": checksums}
    content[_OWN_CHECKSUM] = _checksum_of_settings(content)
    write_text_atomically(folder / MODEL_FILE, json.dumps(content, indent=2) + "\n")


class ModelFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        if not (path / MODEL_FILE).is_file():
            cause = f"has no {MODEL_FILE}" if path.is_dir() else "is not a folder"
            raise InputError(f"{path} {cause}: make a model folder with memfusion export")
        self.record = _read_record(path / MODEL_FILE)
        for name in self.record.sha256:
            self._verify(name)

    def graph_files(self) -> dict[str, bytes]:
        """With their weights, or nothing if the model has no graphs."""
        names = [name for name in self.record.sha256 if name.endswith((".onnx", ".safetensors"))]
        has_graphs = any(name.endswith(".onnx") for name in names)
        return {name: (self.path / name).read_bytes() for name in names if has_graphs}

    @cached_property
    def pipeline(self) -> TextPipeline:
        return TextPipeline.load(self.path)

    def _verify(self, name: str) -> None:
        path, again = self.path / name, "copy or export the model again"
        if not path.is_file():
            raise InputError(f"{path}: missing; {again}")
        if _checksum(path.read_bytes()) != self.record.sha256[name]:
            raise InputError(f"{path}: damaged or changed since the export; {again}")


def _read_record(path: Path) -> ModelRecord:
    content = read_versioned_json(path, FORMAT_VERSION)
    if content.pop(_OWN_CHECKSUM, None) != _checksum_of_settings(content):
        raise InputError(f"{path}: damaged or changed since the export")
    del content["format_version"]
    content["lengths"] = Lengths(**content["lengths"])
    record = ModelRecord(**content)
    if record.arch not in ARCHITECTURES:
        raise InputError(f"{path}: {record.arch} needs a newer fairseq_memfusion")
    return record


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _checksum_of_settings(content: dict[str, Any]) -> str:
    return _checksum(json.dumps(content, sort_keys=True).encode())
