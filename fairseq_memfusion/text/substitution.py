"""Make up pairs that show rare words in new sentences (after Fadaee, Bisazza and Monz, 2017).

A language model proposes places by a word's first piece, which takes one pass for all words. It
then reads each changed sentence whole. A rare word is unlikely anywhere, so what counts is

    loss = (log p(word) in its own sentences - log p(word) here)
         + (log p(rest of the sentence) as it was - log p(rest of the sentence) now)
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np

from fairseq_memfusion.text.dictionary import EOS, UNK
from fairseq_memfusion.text.lexicon import Words
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.places import Pair, Place, find_places, form_of, swapped

LONGEST = 64  # pieces of a sentence that the model is asked about, with its </s>
_TRIES = 3  # places that are scored for each one wanted
_DRAWS = 30  # places that are drawn for each one scored. With all, time would not be linear

# For each sentence in turn, log p(piece | those before) as [positions, dictionary].
LanguageModel = Callable[[Sequence[Sequence[int]]], Iterator[np.ndarray]]


@dataclass(frozen=True)
class Settings:
    rare: int = 20
    per_word: int = 10
    per_sentence: int = 2
    tolerance: float = 4.0
    seed: int = 1


class Outcome(NamedTuple):
    pairs: list[tuple[str, str]]
    rare_words: int
    tried: int
    dropped: int
    words_used: int


class _Try(NamedTuple):
    place: Place
    words: tuple[str, str]
    pair: Pair


class _Reading(NamedTuple):
    """A sentence, and the index of the word in question."""

    words: Words
    at: int


class Substitution:
    """`langs` are those of the sides of `texts`. The rare words are the first's."""

    def __init__(
        self, pipeline: TextPipeline, langs: Sequence[str], model: LanguageModel, settings: Settings
    ) -> None:
        self._pipeline, self._langs, self._model, self._settings = pipeline, langs, model, settings
        symbols = pipeline.symbols(langs[0])
        self._ids = {symbol: number for number, symbol in enumerate(symbols)}

    def make(self, texts: Sequence[tuple[str, str]], spared: Collection[int] = ()) -> Outcome:
        """No new pair is made from those that `spared` numbers."""
        cutter, settings = self._pipeline.words, self._settings
        pairs = [(cutter.cut(s, self._langs[0]), cutter.cut(t, self._langs[1])) for s, t in texts]
        found = find_places(pairs, cutter, Random(settings.seed))
        places = [p for p in found if p.pair not in spared and self._can_read(pairs[p.pair])]
        counts = Counter(word.lower() for source, _ in pairs for word in source)
        is_rare = {word for word, count in counts.items() if count <= settings.rare}
        rare = _by_spelling([p for p in places if p.words[0].lower() in is_rare])
        common = [p for p in places if p.words[0].lower() not in is_rare]
        tries = self._proposed(pairs, common, rare)

        losses, fitting = np.zeros(len(tries)), np.arange(len(tries))
        for side in (0, 1):
            loss = self._losses(pairs, [tries[i] for i in fitting], rare, side)
            losses[fitting] += loss
            fitting = fitting[loss <= settings.tolerance]
        best_first = (tries[i] for i in sorted(fitting, key=losses.__getitem__))
        kept = sorted(self._within_limits(best_first, {source for source, _ in texts}))
        made = [(cutter.join(t.pair[0]), cutter.join(t.pair[1])) for t in kept]
        used = len({t.words for t in kept})
        return Outcome(made, len(rare), len(tries), len(tries) - len(fitting), used)

    def _encode(self, words: Words, side: int) -> list[int]:
        pieces = self._pipeline.subwords[self._langs[side]].cut(words)
        return [self._ids.get(piece, UNK) for piece in pieces]

    def _can_read(self, pair: Pair) -> bool:
        """The model finds <unk> as likely as all that it stands for."""
        sides = (self._encode(words, side) for side, words in enumerate(pair))
        return all(len(ids) < LONGEST and UNK not in ids for ids in sides)

    def _read(
        self, readings: Sequence[_Reading], side: int
    ) -> Iterator[tuple[int, list[int], slice, np.ndarray]]:
        """Each reading's number, pieces, word's pieces and table, in the model's best order."""
        numbers = defaultdict(list)
        for number, reading in enumerate(readings):
            numbers[(*self._encode(reading.words, side), EOS)].append(number)
        sentences = sorted(numbers, key=len)
        for sentence, table in zip(sentences, self._model(sentences), strict=True):
            for number in numbers[sentence]:
                words, at = readings[number]
                start, end = (len(self._encode(words[:n], side)) for n in (at, at + 1))
                yield number, list(sentence), slice(start, end), table

    def _proposed(
        self, pairs: Sequence[Pair], places: list[Place], rare: dict[tuple[str, str], list[Place]]
    ) -> list[_Try]:
        wanted = _TRIES * self._settings.per_word
        drawn = self._drawn(places, rare, _DRAWS * wanted)
        asked: dict[int, list[int]] = defaultdict(list)  # of each place, first pieces
        slots = []
        for words, numbers in zip(rare, drawn, strict=True):
            first = self._encode(words[:1], 0)[0]
            slots.append([len(asked[number]) for number in numbers])
            for number in numbers:
                asked[number].append(first)
        order = list(asked)
        readings = [_reading(pairs[places[number].pair], places[number], 0) for number in order]
        chances = {
            order[i]: table[word.start, asked[order[i]]]
            for i, _, word, table in self._read(readings, 0)
        }

        tries: list[_Try] = []
        uses: Counter[int] = Counter()
        for words, numbers, among in zip(rare, drawn, slots, strict=True):
            enough = len(tries) + wanted
            scores = np.array([chances[n][slot] for n, slot in zip(numbers, among, strict=True)])
            for place in (places[numbers[i]] for i in np.argsort(-scores, kind="stable")):
                if len(tries) == enough:
                    break
                if uses[place.pair] < _TRIES * self._settings.per_sentence and (
                    pair := self._changed(pairs[place.pair], place, words)
                ):
                    uses[place.pair] += 1
                    tries.append(_Try(place, words, pair))
        return tries

    def _drawn(
        self, places: list[Place], rare: dict[tuple[str, str], list[Place]], most: int
    ) -> list[list[int]]:
        """For each rare word, the numbers of some places that have its form."""
        by_form = defaultdict(list)
        for number, place in enumerate(places):
            by_form[form_of(place, self._langs)].append(number)
        random = Random(self._settings.seed)
        alike = (by_form[form_of(own[0], self._langs)] for own in rare.values())
        return [random.sample(numbers, min(most, len(numbers))) for numbers in alike]

    def _changed(self, pair: Pair, place: Place, words: tuple[str, str]) -> Pair | None:
        source, target = map(swapped, pair, place.indices, words, self._langs)
        if not (source and target and self._can_read((source, target))):
            return None
        # Unspaced text may be cut anew, so that the word runs into its neighbour.
        cutter = self._pipeline.words
        sides = zip((source, target), self._langs, strict=True)
        is_stable = all(cutter.cut(cutter.join(side), lang) == side for side, lang in sides)
        return (source, target) if is_stable else None

    def _losses(
        self,
        pairs: Sequence[Pair],
        tries: list[_Try],
        rare: dict[tuple[str, str], list[Place]],
        side: int,
    ) -> np.ndarray:
        own = [place for places in rare.values() for place in places]
        readings = [_reading(t.pair, t.place, side) for t in tries]
        readings += [_reading(pairs[p.pair], p, side) for p in (*(t.place for t in tries), *own)]
        scores = np.zeros((len(readings), 2))  # of the word, and of all after it
        for number, sentence, word, table in self._read(readings, side):
            each = table[np.arange(len(sentence)), sentence]
            scores[number] = each[word].sum(), each[word.stop :].sum()
        now, before, at_home = np.split(scores, [len(tries), 2 * len(tries)])
        usual: dict[tuple[str, str], float] = defaultdict(float)
        for place, (score, _) in zip(own, at_home, strict=True):
            usual[place.words] += score / len(rare[place.words])
        return np.array([usual[t.words] for t in tries]) + before[:, 1] - now.sum(axis=1)

    def _within_limits(self, tries: Iterator[_Try], sources: set[str]) -> Iterator[_Try]:
        settings = self._settings
        of_word: Counter[tuple[str, str]] = Counter()
        of_pair: Counter[int] = Counter()
        for one in tries:
            source = self._pipeline.words.join(one.pair[0])
            if (
                of_word[one.words] < settings.per_word
                and of_pair[one.place.pair] < settings.per_sentence
                and source not in sources
            ):
                of_word[one.words] += 1
                of_pair[one.place.pair] += 1
                sources.add(source)
                yield one


def _reading(pair: Pair, place: Place, side: int) -> _Reading:
    return _Reading(pair[side], place.indices[side])


def _by_spelling(places: list[Place]) -> dict[tuple[str, str], list[Place]]:
    """Each word's places, in its commonest spelling only."""
    groups = defaultdict(list)
    for place in places:
        groups[place.words].append(place)
    commonest = {words[0].lower(): words for words in sorted(groups, key=lambda w: len(groups[w]))}
    return {words: groups[words] for words in commonest.values()}
