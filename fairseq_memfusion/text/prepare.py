"""Learn a text pipeline from the training pairs, and cut every split with it."""

import sys
from collections import Counter
from collections.abc import Mapping
from itertools import chain

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.corpus import Corpus
from fairseq_memfusion.text.dictionary import Dictionary, subword_dictionary, word_dictionary
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.settings import Settings
from fairseq_memfusion.text.spacing import MARKS
from fairseq_memfusion.text.splits import MAX_PIECES, SPLITS, Example, Split, hold_out
from fairseq_memfusion.text.subwords import Subwords, default_merges, learn_codes
from fairseq_memfusion.text.words import WordCutter


def prepare(
    corpora: Mapping[str, Corpus], settings: Settings
) -> tuple[TextPipeline, dict[str, Split]]:
    langs = settings.langs
    cutter = WordCutter(settings.tokenized, settings.user_dict)
    splits = {name: _cut_words(corpus, cutter, langs) for name, corpus in corpora.items()}
    train = splits["train"]
    train.drop("empty_side", lambda e: e.pair.has_empty_side())
    for name in splits if settings.cut_held_out else ["train"]:
        splits[name].drop("too_long", lambda e: max(map(_length, e.words)) > settings.max_length)
        _require_pairs(splits[name], corpora[name])
    splits |= hold_out(train, [name for name in SPLITS if name not in splits], settings.seed)

    codes = {} if settings.whole_words else settings.codes or _learn_codes(train, settings)
    _cut_pieces(train, [Subwords(codes.get(c), settings.dictionaries.get(c, ())) for c in langs])
    train.drop("too_many_pieces", _has_too_many_pieces)
    _require_pairs(train, corpora["train"])

    pipeline = TextPipeline(
        *langs,
        tokenized=settings.tokenized,
        user_dict=settings.user_dict,
        codes=codes,
        dictionaries=_build_dictionaries(train, settings) | settings.dictionaries,
    )
    for name in SPLITS[1:]:
        _cut_pieces(splits[name], [pipeline.subwords[lang] for lang in langs])
        corpus = corpora.get(name, corpora["train"])
        if settings.cut_held_out:
            splits[name].drop("too_many_pieces", _has_too_many_pieces)
            _require_pairs(splits[name], corpus)
        _require_fit(splits[name], corpus)
    return pipeline, {name: splits[name] for name in SPLITS}


def _cut_words(corpus: Corpus, cutter: WordCutter, langs: tuple[str, str]) -> Split:
    def cut(text: str, lang: str) -> list[str]:
        return list(map(sys.intern, cutter.cut(text, lang)))  # one copy of each word in memory

    examples = [
        Example(p, [cut(p.source, langs[0]), cut(p.target, langs[1])]) for p in corpus.pairs
    ]
    return Split(examples, len(examples))


def _cut_pieces(split: Split, sides: list[Subwords]) -> None:
    for example in split.examples:
        example.pieces = [side.cut(words) for side, words in zip(sides, example.words, strict=True)]


def _length(words: list[str]) -> int:
    return len(words) - sum(map(words.count, MARKS))


def _has_too_many_pieces(example: Example) -> bool:
    return max(map(len, example.pieces)) > MAX_PIECES


def _learn_codes(train: Split, settings: Settings) -> dict[str, list[str]]:
    def learn(counts: Counter[str]) -> list[str]:
        merges = default_merges(counts.total()) if settings.merges is None else settings.merges
        return learn_codes(counts, merges)

    sides = [Counter(chain.from_iterable(e.words[i] for e in train.examples)) for i in (0, 1)]
    if settings.separate_vocab:
        return dict(zip(settings.langs, map(learn, sides), strict=True))
    return dict.fromkeys(settings.langs, learn(sides[0] + sides[1]))


def _build_dictionaries(train: Split, settings: Settings) -> dict[str, Dictionary]:
    sides = {
        lang: Counter(chain.from_iterable(e.pieces[i] for e in train.examples))
        for i, lang in enumerate(settings.langs)
    }
    if settings.whole_words:
        return {
            lang: word_dictionary(sides[lang], settings.vocab_sizes.get(lang)) for lang in sides
        }
    if settings.separate_vocab:
        return {lang: subword_dictionary(counts) for lang, counts in sides.items()}
    return dict.fromkeys(sides, subword_dictionary(sum(sides.values(), Counter())))


def _require_pairs(split: Split, corpus: Corpus) -> None:
    if not split.examples:
        raise InputError(f"{corpus.files[0]}: every pair has an empty side or is too long")


def _require_fit(split: Split, corpus: Corpus) -> None:
    for example in split.examples:
        for path, pieces in zip(corpus.files, example.pieces, strict=True):
            if len(pieces) > MAX_PIECES:
                raise InputError(
                    f"{path}, line {example.pair.line}: {len(pieces):,} pieces, but a model takes "
                    f"{MAX_PIECES:,}; split or remove this pair, or drop long validation and test "
                    "pairs with --cut-held-out"
                )
