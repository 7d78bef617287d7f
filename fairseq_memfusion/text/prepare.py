"""Clean the training pairs, learn a text pipeline from them, and cut every split with it."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.cleaning import clean, leaks
from fairseq_memfusion.text.cutting import cut_words
from fairseq_memfusion.text.dictionary import (
    Dictionary,
    grown_dictionary,
    subword_dictionary,
    word_dictionary,
)
from fairseq_memfusion.text.held_out import hold_out
from fairseq_memfusion.text.pairs import Corpus
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.settings import OPTIONAL_REASONS, Settings
from fairseq_memfusion.text.spacing import MARKS
from fairseq_memfusion.text.splits import MAX_PIECES, SPLITS, Split
from fairseq_memfusion.text.subwords import Subwords, default_merges, grow_codes, learn_codes

_MOST_CHARACTERS = 20 * MAX_PIECES  # no such line fits a model, and jieba would take minutes on it
_NEW_MERGES = 4  # a parent's codes grow by a quarter of what the corpus alone would get


def prepare(
    corpora: Mapping[str, Corpus], settings: Settings
) -> tuple[TextPipeline, dict[str, Split]]:
    splits = _choose_pairs(corpora, settings)
    langs, train = settings.langs, splits["train"]
    print("building the vocabulary", flush=True)
    given = {} if settings.grows else settings.dictionaries
    is_learnt = not settings.whole_words and (settings.grows or not settings.codes)
    codes = _learn_codes(train, settings) if is_learnt else settings.codes
    sides = [Subwords(codes.get(c), given.get(c, ())) for c in langs]
    is_joint = not (settings.separate_vocab or given)
    _cut_pieces(train, sides[:1] * 2 if is_joint else sides)  # one cache for the words of both
    _limit(train, train.piece_counts(), MAX_PIECES, "pieces", may_drop=True)

    dictionaries = _build_dictionaries(train, settings) | given
    if settings.grows:
        dictionaries = {
            c: grown_dictionary(settings.dictionaries[c], dictionaries[c]) for c in langs
        }
    pipeline = TextPipeline(
        *langs,
        tokenized=settings.tokenized,
        normalizer=settings.normalizer,
        user_dict=settings.user_dict,
        codes=codes,
        dictionaries=dictionaries,
    )
    for split in (splits[name] for name in SPLITS[1:]):
        _cut_pieces(split, [pipeline.subwords[lang] for lang in langs])
        _limit(split, split.piece_counts(), MAX_PIECES, "pieces", settings.cut_held_out)
    return pipeline, {name: splits[name] for name in SPLITS}


def _choose_pairs(corpora: Mapping[str, Corpus], settings: Settings) -> dict[str, Split]:
    """Every split, as words."""
    print(f"cleaning {len(corpora['train'].pairs):,} pairs", flush=True)
    langs = settings.langs
    splits = {
        name: Split.of(corpus, settings.normalizer, langs) for name, corpus in corpora.items()
    }
    train, *given = splits.values()
    for split in splits.values():
        characters = np.array([list(map(len, side)) for side in split.texts])
        may_drop = split is train or settings.cut_held_out
        _limit(split, characters, _MOST_CHARACTERS, "characters", may_drop)
    clean(train, settings)
    train.drop("in_held_out", leaks(train, given, 0, settings))
    _require_pairs(train)

    sides = [side for split in splits.values() for side in zip(langs, split.texts, strict=True)]
    words = cut_words(sides, settings)
    for split in splits.values():
        split.words = [words.pop(0), words.pop(0)]
        if split is train or settings.cut_held_out:
            lengths = [
                side.sums([word not in MARKS for word in side.types]) for side in split.words
            ]
            split.drop("too_long", np.max(lengths, 0) > settings.max_length)
            _require_pairs(split)

    if missing := [name for name in SPLITS if name not in splits]:
        splits |= hold_out(train, missing, settings)
        train.drop("in_held_out", leaks(train, (splits[name] for name in missing), 0, settings))
        _require_pairs(train)
    return splits


def _limit(split: Split, sizes: np.ndarray, most: int, unit: str, may_drop: bool) -> None:
    """`sizes` is [side, pair]."""
    longest = sizes.max(0)
    if may_drop:
        split.drop("too_many_pieces" if unit == "pieces" else "too_long", longest > most)
        _require_pairs(split)
    elif len(over := np.flatnonzero(longest > most)):
        raise InputError(
            f"{split.pairs[over[0]].place}: {longest[over[0]]:,} {unit}, but a model takes "
            f"{MAX_PIECES:,} pieces; split or remove this pair, or drop long validation and test "
            "pairs with --cut-held-out"
        )


def _require_pairs(split: Split) -> None:
    if not split.pairs:
        reasons = Counter(reason for _, reason in split.dropped)
        counts = ", ".join(f"{n:,} {reason}" for reason, n in reasons.most_common())
        last, reason = split.dropped[-1]
        advice = f"; --keep {reason} would keep some" * (reason in OPTIONAL_REASONS)
        raise InputError(f"{last.file}: every pair is dropped ({counts}){advice}")


def _cut_pieces(split: Split, sides: list[Subwords]) -> None:
    split.pieces = []
    for subwords, words in zip(sides, split.words, strict=True):
        used = words.counts()  # a held-out split has the types of all of training
        split.pieces.append([subwords.cut([word] * (word in used)) for word in words.types])


def _learn_codes(train: Split, settings: Settings) -> dict[str, list[str]]:
    def learn(lang: str, counts: Counter[str]) -> list[str]:
        usual = default_merges(counts.total()) // (_NEW_MERGES if settings.grows else 1)
        merges = usual if settings.merges is None else settings.merges
        if settings.grows:
            return grow_codes(settings.codes[lang], counts, merges)
        return learn_codes(counts, merges)

    sides = [Counter(words.counts()) for words in train.words]
    if settings.separate_vocab:
        return dict(zip(settings.langs, map(learn, settings.langs, sides), strict=True))
    return dict.fromkeys(settings.langs, learn(settings.langs[0], sides[0] + sides[1]))


def _build_dictionaries(train: Split, settings: Settings) -> dict[str, Dictionary]:
    sides: dict[str, Counter[str]] = {lang: Counter() for lang in settings.langs}
    for counts, words, pieces in zip(sides.values(), train.words, train.pieces, strict=True):
        used = words.counts()
        for word, its_pieces in zip(words.types, pieces, strict=True):
            for piece in its_pieces if word in used else ():
                counts[piece] += used[word]
    if settings.whole_words and settings.grows and not settings.separate_vocab:
        return dict.fromkeys(sides, word_dictionary(sum(sides.values(), Counter()), None))
    if settings.whole_words:
        return {
            lang: word_dictionary(sides[lang], settings.vocab_sizes.get(lang)) for lang in sides
        }
    if settings.separate_vocab:
        return {lang: subword_dictionary(counts) for lang, counts in sides.items()}
    return dict.fromkeys(sides, subword_dictionary(sum(sides.values(), Counter())))
