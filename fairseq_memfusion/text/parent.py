"""What a corpus that is prepared for fine-tuning takes from its parent model."""

import json
import random
from dataclasses import replace
from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.dictionary import dictionary_path
from fairseq_memfusion.text.foreign import foreign_pipeline, has_subwords
from fairseq_memfusion.text.lines import read_lines
from fairseq_memfusion.text.pairs import MixedPair
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.report import REPORT_FILE
from fairseq_memfusion.text.settings import Settings
from fairseq_memfusion.text.weight_file import read_weights


def with_parent(settings: Settings, folder: Path, codes: Path | None) -> Settings:
    """`folder` has the parent's dictionaries. `codes` are the source's, if it has no pipeline."""
    langs = settings.langs
    if not all(dictionary_path(folder, lang).is_file() for lang in langs):
        found = " and ".join(path.name[5:-4] for path in sorted(folder.glob("dict.*.txt")))
        raise InputError(f"the parent in {folder} has {found}: give those as --src and --tgt")
    is_ours = TextPipeline.exists(folder)
    parent = TextPipeline.load(folder) if is_ours else foreign_pipeline(folder, *langs, codes)
    if settings.codes and all(lang in parent.codes for lang in langs):
        raise InputError(f"the parent in {folder} has its own codes: leave out --bpe-codes")
    known = {**settings.codes, **parent.codes}
    dictionaries = {lang: parent.dictionaries[lang] for lang in langs}
    for lang, symbols in dictionaries.items():
        if lang not in known and (known or has_subwords(symbols)):
            path = dictionary_path(folder, lang)
            raise InputError(f"{path} holds subwords: give their --bpe-codes")
    if not known and settings.merges is not None:
        raise InputError(f"the parent in {folder} has whole words: leave out --bpe-merges")
    if settings.tokenized and not parent.tokenized:
        raise InputError(f"the parent in {folder} reads plain text: leave out --tokenized")
    if not (is_ours or settings.tokenized):
        raise InputError(
            f"the parent in {folder} was prepared by another tokenizer: cut the corpus into words "
            "with that one, and give --tokenized"
        )
    source, target = map(list, dictionaries.values())
    return replace(
        settings,
        grows=True,
        tokenized=parent.tokenized,
        whole_words=not known,
        separate_vocab=source != target or known.get(langs[0]) != known.get(langs[1]),
        user_dict=[*parent.user_dict, *settings.user_dict],
        codes={lang: list(lines) for lang, lines in known.items()},
        dictionaries=dictionaries,
        normalize=parent.normalize.tidies,
        chinese_script=parent.normalize.chinese_script,
    )


def parent_lengths(folder: Path) -> dict[str, list[int]]:
    """By language, the usual and the longest line that the parent has learnt, where known."""
    try:
        return _stored_lengths(folder)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{folder}: its model.json or {REPORT_FILE} is damaged") from None


def _stored_lengths(folder: Path) -> dict[str, list[int]]:
    if (path := folder / "model.json").is_file():
        record = json.loads(path.read_bytes())
        return {record["source_lang"]: [record["lengths"][key] for key in ("usual", "longest")]}
    if not (path := folder / REPORT_FILE).is_file():
        return {}
    report = json.loads(path.read_bytes())
    earlier = report.get("parent_lengths", {})
    return {
        lang: list(map(max, (n["95%"] + 1, n["longest"] + 1), earlier.get(lang, (0, 0))))
        for lang, n in report["splits"]["train"].get("lengths", {}).items()
    }


def parent_pairs(folder: Path, count: int, settings: Settings) -> list[MixedPair]:
    """That many of its real training pairs, or all, chosen by the seed. They keep their weights."""
    paths = [folder / "raw" / f"train.{side}" for side in ("src", "tgt")]
    if not all(path.is_file() for path in paths):
        raise InputError(
            f"{folder} has no training text: for --mix-parent, give the parent's run or data folder"
        )
    if TextPipeline.load(folder).source_lang != settings.langs[0]:
        paths.reverse()
    total = sum(1 for _ in read_lines(paths[0]))
    weights, made_up = read_weights(folder, total)
    real = total - made_up
    chosen = set(random.Random(settings.seed).sample(range(real), min(count, real)))
    pairs = enumerate(zip(*map(read_lines, paths), strict=False))
    return [
        MixedPair(a, b, str(paths[0]), n + 1, "", 1.0 if weights is None else float(weights[n]))
        for n, (a, b) in pairs
        if n in chosen
    ]
