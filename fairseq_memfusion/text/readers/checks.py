"""Refuse an input whose sides are clearly swapped, or clearly in another language."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import regex

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.evaluation.scores import language_mismatch
from fairseq_memfusion.text.languages import script_of
from fairseq_memfusion.text.pairs import Pair
from fairseq_memfusion.text.readers.columns import CLEAR, is_swapped, telling_scripts
from fairseq_memfusion.text.readers.names import code_of
from fairseq_memfusion.text.readers.reading import Part

_SAMPLE = 1000  # pairs
_SENTENCES = range(3, 60)  # how many the identifier needs, and how many it gets
# A word of prose, as opposed to an identifier, an acronym or a number.
_WORD = regex.compile(r"(?<!\S)\p{Lu}?[\p{Ll}\p{Lo}\p{M}'’]+[.,;:!?]?(?!\S)")
_ENGLISH = regex.compile(r"\b(?:the|and|you|that|with|this|it|are|she|what|not|from)\b", regex.I)
_SHARED_SCRIPTS = ("Latin", "Cyrillic", "Arabic", "Devanagari")
_ALIKE = ({"id", "ms"}, {"bs", "hr", "sr"}, {"da", "nn", "no"}, {"es", "gl"}, {"gl", "pt"})


def check_languages(
    part: Part, langs: tuple[str, str], held_out: bool, made_up: bool = False
) -> None:
    """Made-up pairs may be a weak model's, so a side in no clear language is only a warning."""

    def doubt(reason: str, flag: str) -> None:
        if not made_up:
            raise InputError(f"{part.name}: {reason}: check {flag} and --columns")
        part.notes.append(f"warning: {reason}")

    sample = part.pairs[:: 1 + len(part.pairs) // _SAMPLE]
    sample = [pair for pair in sample if pair.source != pair.target and not pair.has_empty_side()]
    _check_scripts(part, sample, langs, held_out)
    sides = [pair.source for pair in sample], [pair.target for pair in sample]
    flags = "--src", "--tgt"
    kinds = [len(set(texts)) for texts in sides]
    if part.columns_are_a_guess and len(sample) >= 20 and 10 * min(kinds) < max(kinds):
        side = kinds.index(min(kinds))
        raise InputError(
            f"{part.name}: the {langs[side]} side is nearly always the same, such as "
            f"{sides[side][0][:30]!r}; name the columns in order with --columns"
        )
    for flag, lang, texts in zip(flags, langs, sides, strict=True):
        if reason := _script_mismatch(texts, lang):
            doubt(reason, flag)
    found = [_other_language(texts, lang) for texts, lang in zip(sides, langs, strict=True)]
    if found[::-1] == [_base(lang) for lang in langs]:
        raise InputError(f"{part.name}: {' and '.join(langs)} are swapped; {part.remedy}")
    for flag, lang, other in zip(flags, langs, found, strict=True):
        if other:
            doubt(f"the text looks like {other!r}, not {lang!r}", flag)


def _check_scripts(
    part: Part, sample: Sequence[Pair], langs: tuple[str, str], held_out: bool
) -> None:
    scripts = telling_scripts(langs)
    right = [pair for pair in sample if is_swapped(scripts, pair.target, pair.source)]
    wrong = [pair for pair in sample if is_swapped(scripts, pair.source, pair.target)]
    swapped = f"{' and '.join(langs)} are swapped"
    if len(wrong) > CLEAR * len(sample) and len(wrong) > 10 * len(right):
        raise InputError(f"{wrong[0].place}: {swapped}; {part.remedy}")
    # Cleaning takes a few out of training. Nothing takes them out of validation or test.
    if len(wrong) > (max(1, 0.01 * len(sample)) if held_out else max(5, CLEAR * len(sample))):
        raise InputError(f"{wrong[0].place}: {swapped} in many pairs; put them all in one order")
    if wrong and held_out:
        part.notes.append(f"warning: {swapped} in some pairs, such as on line {wrong[0].line}")


def _script_mismatch(texts: Sequence[str], lang: str) -> str | None:
    """The code picks the segmenter and BLEU's tokenizer, so `cn` for Chinese would spoil both."""
    reason = language_mismatch(texts, lang)
    if reason and "script" in reason:  # a few names and units are the same in any language
        return reason if len(_WORD.findall(" ".join(texts))) >= 8 else None
    if _base(lang) == "ja":  # a term may be all kanji
        return reason if sum(map(len, texts)) >= 8 * len(texts) else None
    if len(texts) < 20 and 2 * sum(bool(language_mismatch([t], lang)) for t in texts) <= len(texts):
        return None  # one stray line can outweigh a few short ones
    return reason


def _base(lang: str) -> str:
    return code_of(lang).partition("_")[0].replace("nb", "no")


def _other_language(texts: Sequence[str], lang: str) -> str | None:
    """The language that nearly all the sentences are in, if it is clearly not `lang`."""
    script, code = script_of(lang), _base(lang)
    if script is None or script != script_of(code):  # unknown, or transliterated
        return None
    # Loading the identifier takes longer than reading most corpora, so plain cases go without.
    own = _ENGLISH if code == "en" else regex.compile(rf"\p{{{script}}}")
    if (code == "en" or script not in _SHARED_SCRIPTS) and (
        4 * sum(bool(own.search(text)) for text in texts) > len(texts)
    ):
        return None
    sentences = [_WORD.findall(text[:500]) for text in dict.fromkeys(texts)]
    prose = [" ".join(words) for words in sentences if len(words) >= 5]
    if len(prose) < _SENTENCES.start or 10 * len(prose) < len(sentences):
        return None
    if code not in _identifier().labels:
        return None
    prose = prose[:: 1 + len(prose) // _SENTENCES.stop]
    votes = Counter(_identifier().classify(text)[0] for text in prose)
    [(other, count)] = votes.most_common(1)
    alike = other == code or any({code, other} <= group for group in _ALIKE)
    if len(other) > 2 or alike or count < 0.8 * len(prose) or votes[code] > 0.05 * len(prose):
        return None
    # On a handful of sentences, neighbours such as Czech and Slovak are a toss-up.
    return str(other) if dict(_identifier().rank(" ".join(prose)))[code] < 0.01 else None


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    # Without the dialects, which would split their language's votes.
    identifier.set_languages([label for label in identifier.labels if len(label) == 2])
    return identifier
