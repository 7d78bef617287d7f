"""Account for every pair read, in report.json and on the screen."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from fairseq_memfusion.text.corpus import Corpus
from fairseq_memfusion.text.pipeline import FORMAT_VERSION, TextPipeline
from fairseq_memfusion.text.settings import Settings
from fairseq_memfusion.text.splits import Split

REPORT_FILE = "report.json"
_HASHED_ONLY_IF_SET = ("cut_held_out",)


def fingerprint(corpora: Mapping[str, Corpus], settings: Settings, analysis: str = "") -> str:
    """The same for the same pairs and settings, wherever and however the files are stored."""
    # An unused option must leave it as it is in folders that were made without that option.
    given = {k: v for k, v in asdict(settings).items() if v or k not in _HASHED_ONLY_IF_SET}
    digest = hashlib.sha256((json.dumps([FORMAT_VERSION, given]) + analysis).encode())
    for name, corpus in corpora.items():
        for pair in corpus.pairs:
            digest.update(f"{name}\n{pair.source}\n{pair.target}\n".encode())
    return digest.hexdigest()


def build_report(pipeline: TextPipeline, splits: Mapping[str, Split]) -> dict[str, Any]:
    source, target = pipeline.dictionaries.values()
    return {
        "splits": {name: _account(split, pipeline) for name, split in splits.items()},
        "bpe_merges": {
            lang: sum(not line.startswith("#version:") for line in codes)
            for lang, codes in pipeline.codes.items()
        },
        "joined_dictionary": list(source.items()) == list(target.items()),
        "dictionary_entries": {lang: len(d) for lang, d in pipeline.dictionaries.items()},
    }


def _account(split: Split, pipeline: TextPipeline) -> dict[str, Any]:
    tokens, unknown = {}, {}
    for side, lang in enumerate((pipeline.source_lang, pipeline.target_lang)):
        known = pipeline.dictionaries[lang]
        tokens[lang] = sum(len(example.pieces[side]) for example in split.examples)
        unknown[lang] = sum(p not in known for e in split.examples for p in e.pieces[side])
    return {
        "read": split.read,
        "kept": len(split.examples),
        "dropped": dict(+split.dropped),
        "held_out": split.held_out,
        "from_train": split.from_train,
        "tokens": tokens,
        "unknown_tokens": unknown,
    }


def summary(report: Mapping[str, Any]) -> Iterator[str]:
    for name, split in report["splits"].items():
        sides = ", ".join(
            f"{lang} {n / split['kept']:.1f} ({split['unknown_tokens'][lang] / max(1, n):.2%} unk)"
            for lang, n in split["tokens"].items()
        )
        notes = [f"dropped {n:,}: {why.replace('_', ' ')}" for why, n in split["dropped"].items()]
        if split["from_train"]:
            notes.append(f"held out of training, as there is no --{name}")
        yield "; ".join([f"{name:5} {split['kept']:7,} pairs", f"tokens a line: {sides}", *notes])
    entries = report["dictionary_entries"]
    if report["joined_dictionary"]:
        sizes = f"one dictionary of {max(entries.values()):,}"
    else:
        sizes = "dictionaries of " + " and ".join(f"{n:,} ({c})" for c, n in entries.items())
    merges = " and ".join(f"{n:,}" for n in dict.fromkeys(report["bpe_merges"].values()))
    yield f"{merges} BPE merges, {sizes}" if merges else f"whole words, {sizes}"


def analysis_summary(entry: Mapping[str, Any]) -> str:
    tags = f"{entry['tags']:,} tags ({entry['tag_set'].upper()})" if entry["tags"] else "no tags"
    return f"{tags} and {'dependency' if entry['heads'] else 'no'} heads, from {entry['from']}"
