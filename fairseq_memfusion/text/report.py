"""Account for every pair read, in report.json and on the screen."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fairseq_memfusion.text.chinese_scripts import count_scripts
from fairseq_memfusion.text.languages import is_chinese
from fairseq_memfusion.text.pairs import MadeUpPair
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.splits import Split

REPORT_FILE, DROPPED_FILE = "report.json", "dropped.jsonl"


def build_report(pipeline: TextPipeline, splits: Mapping[str, Split]) -> dict[str, Any]:
    source, target = pipeline.dictionaries.values()
    accounts = {name: _account(split, pipeline) for name, split in splits.items()}
    accounts["train"] |= _made_up(splits["train"]) | _weights(splits["train"])
    return {
        "splits": accounts,
        "converted_to": pipeline.normalize.chinese_script,
        "bpe_merges": {
            lang: sum(not line.startswith("#version:") for line in codes)
            for lang, codes in pipeline.codes.items()
        },
        "joined_dictionary": list(source.items()) == list(target.items()),
        "dictionary_entries": {lang: len(d) for lang, d in pipeline.dictionaries.items()},
    }


def _account(split: Split, pipeline: TextPipeline) -> dict[str, Any]:
    account: dict[str, Any] = {
        "read": split.read,
        "kept": len(split.pairs),
        "dropped": dict(Counter(reason for _, reason in split.dropped)),
        "held_out": split.held_out,
        "from_train": split.from_train,
        "by_document": split.by_document,
        "documents": len({pair.document for pair in split.pairs} - {""}),
    }
    langs = pipeline.source_lang, pipeline.target_lang
    for side, (lang, lengths) in enumerate(zip(langs, split.piece_counts(), strict=True)):
        known, tokens = pipeline.dictionaries[lang], int(lengths.sum())
        by_type = [sum(piece not in known for piece in pieces) for pieces in split.pieces[side]]
        unknown = int(split.words[side].sums(by_type).sum())
        median, high, longest = np.percentile(lengths, [50, 95, 100], method="higher").tolist()
        mean = round(tokens / len(lengths), 2)
        figures = {
            "tokens": tokens,
            "unknown_tokens": unknown,
            "unknown_rate": unknown / max(1, tokens),
            "lengths": {"mean": mean, "median": median, "95%": high, "longest": longest},
        }
        if is_chinese(lang):
            figures["chinese_scripts"] = count_scripts(pair[:2][side] for pair in split.pairs)
        for name, value in figures.items():
            account.setdefault(name, {})[lang] = value
    return account


def _made_up(train: Split) -> dict[str, Any]:
    """Their share of the training split's counts."""
    kept = Counter(pair.file for pair in train.pairs if isinstance(pair, MadeUpPair))
    dropped = [(pair.file, why) for pair, why in train.dropped if isinstance(pair, MadeUpPair)]
    account = {
        "read": kept.total() + len(dropped),
        "kept": kept.total(),
        "dropped": dict(Counter(reason for _, reason in dropped)),
        "wholly_dropped": sorted({file for file, _ in dropped} - kept.keys()),
    }
    return {"made_up": account} if kept or dropped else {}


def _weights(train: Split) -> dict[str, Any]:
    if not (given := [pair.weight for pair in train.pairs if pair.weight != 1]):
        return {}
    return {"weights": {"pairs": len(given), "least": min(given), "most": max(given)}}


def dropped_lines(splits: Mapping[str, Split]) -> Iterator[str]:
    for name, split in splits.items():
        for pair, reason in sorted(split.dropped, key=lambda drop: (drop[0].file, drop[0].line)):
            entry = {"split": name, "file": pair.file, "line": pair.line, "reason": reason}
            entry |= {"source": pair.source, "target": pair.target}
            text = json.dumps(entry, ensure_ascii=False)
            # Escaped where need be: U+2028 ends a line for some readers.
            yield text if text.isprintable() else json.dumps(entry)


def summary(report: Mapping[str, Any]) -> Iterator[str]:
    accounts = report["splits"].values()
    rows = {"": list(report["splits"]), "read": [f"{a['read']:,}" for a in accounts]}
    for reason in dict.fromkeys(reason for a in accounts for reason in a["dropped"]):
        label = f"dropped: {reason.replace('_', ' ')}"
        rows[label] = [f"{a['dropped'].get(reason, 0):,}" for a in accounts]
    for key in "held_out", "kept", "documents":
        if any(a[key] for a in accounts):
            rows[key.replace("_", " ")] = [f"{a[key]:,}" for a in accounts]
    for lang in report["dictionary_entries"]:
        lengths = (a["lengths"][lang] for a in accounts)
        rows[f"{lang} tokens, mean/longest"] = [f"{n['mean']:.1f}/{n['longest']}" for n in lengths]
        rows[f"{lang} unknown tokens"] = [f"{a['unknown_rate'][lang]:.2%}" for a in accounts]
    width = max(map(len, rows))
    for label, cells in rows.items():
        yield label.ljust(width) + "".join(cell.rjust(11) for cell in cells)

    yield from _training_notes(report["splits"]["train"])
    for name, account in report["splits"].items():
        if account["from_train"]:
            unit = "whole documents" if account["by_document"] else "single pairs"
            yield f"{name} is {unit} held out of training, as there is no --{name}"
    yield from _script_notes(report)
    entries = report["dictionary_entries"]
    if report["joined_dictionary"]:
        sizes = f"one dictionary of {max(entries.values()):,}"
    else:
        sizes = "dictionaries of " + " and ".join(f"{n:,} ({c})" for c, n in entries.items())
    merges = " and ".join(f"{n:,}" for n in dict.fromkeys(report["bpe_merges"].values()))
    yield f"{merges} BPE merges, {sizes}" if merges else f"whole words, {sizes}"
    for lang, before in report.get("parent_entries", {}).items():
        yield f"{entries[lang] - before:,} of the {lang} symbols are new to the parent"


def _training_notes(train: Mapping[str, Any]) -> Iterator[str]:
    if made_up := train.get("made_up"):
        read, kept = made_up["read"], made_up["kept"]
        why = ", ".join(f"{n:,} {r.replace('_', ' ')}" for r, n in made_up["dropped"].items())
        dropped = f"{read - kept:,} dropped" + f" ({why})" * bool(why)
        yield f"made-up pairs, counted in train: {read:,} read, {dropped}, {kept:,} kept"
        for file in made_up["wholly_dropped"]:
            yield f"warning: {file}: every made-up pair is dropped; {DROPPED_FILE} says why"
    if weights := train.get("weights"):
        yield (
            f"{weights['pairs']:,} training pair(s) have a weight other than 1, from "
            f"{weights['least']:.3g} to {weights['most']:.3g}"
        )


def _script_notes(report: Mapping[str, Any]) -> Iterator[str]:
    for lang in report["splits"]["train"].get("chinese_scripts", ()):
        by_split = {name: a["chinese_scripts"][lang] for name, a in report["splits"].items()}
        total = sum(map(Counter, by_split.values()), Counter[str]())
        if wanted := report["converted_to"]:
            for name, counts in by_split.items():
                if other := sum(counts.values()) - counts[wanted]:
                    fate = f"are now {wanted}" if name == "train" else "stay so as references"
                    yield f"{name}: {other:,} {lang} line(s) in the other script {fate}"
        elif len(total) > 1:
            yield (
                f"note: {lang} mixes simplified ({total['simplified']:,} lines) and traditional "
                f"({total['traditional']:,}) characters: --convert-chinese "
                f"{total.most_common(1)[0][0]} makes the training text one"
            )


def analysis_summary(entry: Mapping[str, Any]) -> str:
    tags = f"{entry['tags']:,} tags ({entry['tag_set'].upper()})" if entry["tags"] else "no tags"
    return f"{tags} and {'dependency' if entry['heads'] else 'no'} heads, from {entry['from']}"
