"""Writes a network into a model folder, and builds it again from one."""

import shutil
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch

from fairseq_memfusion.annotator import Annotator
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.models.config import Needs
from fairseq_memfusion.models.families import build_network, configure
from fairseq_memfusion.models.network import Network, Vocabularies
from fairseq_memfusion.runs.data import DataFolder
from fairseq_memfusion.search.folder import (
    BERT_FOLDER,
    TAGGER_FOLDER,
    ModelFolder,
    ModelRecord,
    write_record,
)
from fairseq_memfusion.search.graphs import WEIGHTS_FILE
from fairseq_memfusion.search.shortlist import Shortlist
from fairseq_memfusion.search.steps import Steps
from fairseq_memfusion.text.dictionary import EOS, PAD, SPECIALS
from fairseq_memfusion.text.pipeline import TextPipeline


def write_model(
    out: Path,
    network: Network,
    record: ModelRecord,
    pipeline: TextPipeline,
    annotator: Annotator,
    shortlist: Shortlist | None,
) -> None:
    """Into an empty folder. Whatever the annotator reads from elsewhere is copied in."""
    from fairseq_memfusion.search import tracing

    pipeline.save(out)
    steps = Steps([network], record.settings["max_target_positions"])
    for name, content in tracing.model_files(steps, shortlist).items():
        (out / name).write_bytes(content)
    if (analysis := annotator.analysis) and (tagger := analysis.tagger):
        if Path(tagger.name).is_absolute():
            shutil.copytree(tagger.name, out / TAGGER_FOLDER)
            tagger = replace(tagger, name=TAGGER_FOLDER)
        replace(analysis, folder=out, tagger=tagger, checksums={}).save()
    if annotator.bert:
        annotator.bert.save(out / BERT_FOLDER)
    berts = {"source_bert": BERT_FOLDER if annotator.bert else "", "target_bert": ""}
    settings = {name: berts.get(name, value) for name, value in record.settings.items()}
    write_record(out, replace(record, settings=settings))


def load_networks(folders: list[ModelFolder], device: str) -> tuple[Steps, list[Annotator]]:
    """And an annotator for each that reads more than tokens."""
    _require_device(device)
    networks, annotators = [], []
    for folder in folders:
        record, settings = folder.record, dict(folder.record.settings)
        if settings.get("source_bert"):
            settings["source_bert"] = str(folder.path / BERT_FOLDER)
        config = configure(record.arch, **settings)
        annotator = Annotator(DataFolder(folder.path), record.source_lang, device)
        if config.needs() != Needs():
            annotator.require(config.needs(), record.arch)
            annotators.append(annotator)
        source, target = (
            len(SPECIALS) + len(folder.pipeline.dictionaries[lang])
            for lang in (record.source_lang, record.target_lang)
        )
        words = Vocabularies(source, target, PAD, EOS, *annotator.sizes())
        with torch.random.fork_rng(devices=[]):  # the caller's random numbers are not ours to use
            network = build_network(record.arch, config, words)
        safetensors.torch.load_model(Steps([network], 0), folder.path / WEIGHTS_FILE)
        networks.append(network.to(device))
    require_same_annotations(annotators)
    longest = min(folder.record.settings["max_target_positions"] for folder in folders)
    return Steps(networks, longest), annotators


def _require_device(device: str) -> None:
    try:
        torch.empty(1, device=device)
    except (AssertionError, RuntimeError) as error:
        raise InputError(
            f"cannot use the device {device!r}: {str(error).splitlines()[0]}"
        ) from None


def require_same_annotations(annotators: list[Annotator]) -> None:
    analyses = {(*a.analysis.tags, a.analysis.tagger) for a in annotators if a.analysis}
    berts = [a.bert for a in annotators if a.bert]
    if len(analyses) > 1 or (berts[1:] and len({bert.fingerprint() for bert in berts}) > 1):
        names = " and ".join(str(annotator.folder.path) for annotator in annotators)
        raise InputError(f"{names} cannot work together: they have other taggers or BERTs")
