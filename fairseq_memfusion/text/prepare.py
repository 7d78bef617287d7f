"""Clean the training pairs, learn a text pipeline from them, and cut every split with it."""

from collections import Counter
from collections.abc import Mapping

from fairseq_memfusion.text.choosing import choose_made_up, choose_pairs, limit, require_training
from fairseq_memfusion.text.dictionary import (
    Dictionary,
    grown_dictionary,
    subword_dictionary,
    word_dictionary,
)
from fairseq_memfusion.text.pairs import MADE_UP, Corpus
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.settings import Settings
from fairseq_memfusion.text.splits import MAX_PIECES, SPLITS, Split
from fairseq_memfusion.text.subwords import Subwords, default_merges, grow_codes, learn_codes

_NEW_MERGES = 4  # a parent's codes grow by a quarter of what the corpus alone would get


def prepare(
    corpora: Mapping[str, Corpus], settings: Settings
) -> tuple[TextPipeline, dict[str, Split]]:
    splits = choose_pairs(corpora, settings)
    made_up = choose_made_up(corpora[MADE_UP], splits, settings) if MADE_UP in corpora else None
    langs, train = settings.langs, splits["train"]
    print("building the vocabulary", flush=True)
    given = {} if settings.grows else settings.dictionaries
    is_learnt = not settings.whole_words and (settings.grows or not settings.codes)
    codes = _learn_codes(train, settings) if is_learnt else settings.codes
    if made_up:  # only now: a model's stutters, and near copies, must not choose the merges
        train.extend(made_up)
    sides = [Subwords(codes.get(c), given.get(c, ())) for c in langs]
    is_joint = not (settings.separate_vocab or given)
    _cut_pieces(train, sides[:1] * 2 if is_joint else sides)  # one cache for the words of both
    limit(train, train.piece_counts(), MAX_PIECES, "pieces", may_drop=True)
    require_training(train)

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
        limit(split, split.piece_counts(), MAX_PIECES, "pieces", settings.cut_held_out)
    return pipeline, {name: splits[name] for name in SPLITS}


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
