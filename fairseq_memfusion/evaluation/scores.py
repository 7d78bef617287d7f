"""BLEU and chrF by sacrebleu, with the tokenizer that suits the language."""

from collections.abc import Sequence
from typing import TypedDict

import regex
from sacrebleu.metrics import BLEU, CHRF

# Not the list in text/languages.py, which is frozen by the data folders that it has segmented.
_CHINESE = {
    *("zh", "zho", "chi", "chs", "cht", "zhs", "zht", "chinese", "mandarin", "cantonese"),
    *("cmn", "yue", "wuu", "nan", "hak", "gan", "hsn", "lzh"),
    *("hans", "hant"),
}
# Scored by character, keyed by Unicode script. sacrebleu's own choices for Japanese and Korean
# need MeCab, and for the others it uses 13a, which takes a whole clause for one word.
_BY_CHARACTER = {
    "Hiragana": ("ja", "jpn", "japanese"),
    "Hangul": ("ko", "kor", "korean"),
    "Thai": ("th", "tha", "thai"),
    "Lao": ("lo", "lao"),
    "Khmer": ("km", "khm", "khmer"),
    "Myanmar": ("my", "mya", "bur", "burmese", "shn"),
    "Tibetan": ("bo", "bod", "tib", "tibetan", "dz", "dzo"),
    "Yi": ("ii", "iii"),
}
_KANA = r"\p{Hiragana}\p{Katakana}ー"  # the long-vowel mark belongs to no script
_UNSPACED = r"\p{Han}" + _KANA + "".join(rf"\p{{{script}}}" for script in _BY_CHARACTER)


class Scores(TypedDict):
    bleu: float
    chrf: float
    bleu_signature: str
    chrf_signature: str
    sentences: int


def bleu_tokenizer(lang: str, tokenized: bool = False) -> str:
    """Name the sacrebleu tokenizer for a language. It never depends on what is installed."""
    language = regex.split(r"[^a-z]", lang.strip().lower())[0]
    # Even when tokenized, so that Chinese scores do not depend on the word segmenter.
    if language in _CHINESE:
        return "zh"
    if tokenized:
        return "none"
    return "char" if any(language in codes for codes in _BY_CHARACTER.values()) else "13a"


def language_mismatch(refs: Sequence[str], lang: str, tokenized: bool = False) -> str | None:
    """Say why `lang` would give these references the wrong tokenizer, or return None.

    Only the script is examined: German called French passes, and scores the same.
    """
    text = "\n".join(refs)

    def count(pattern: str) -> int:
        return len(regex.findall(pattern, text))

    tokenizer = bleu_tokenizer(lang)
    characters = count(f"[{_UNSPACED}]")
    words = count(rf"[^\P{{L}}{_UNSPACED}]+")
    # Technical text mixes scripts, so between these two limits the user is believed.
    if tokenizer != "13a" and 20 * characters < words:
        return f"the text is not in the script of {lang!r}"
    if characters <= words:
        return None

    found = {codes[0]: count(rf"\p{{{script}}}") for script, codes in _BY_CHARACTER.items()}
    han, kana = count(r"\p{Han}"), count(f"[{_KANA}]")
    found.update({"ja": han + kana} if 10 * kana > han else {"zh": han})
    likely = max(found, key=found.__getitem__)
    could_be_kanji = tokenizer == "char" and likely == "zh" and han < 50
    if bleu_tokenizer(likely) != tokenizer and not could_be_kanji:
        return f"the text looks like {likely!r}, not {lang!r}"
    # Segmented text averages 2 to 5 characters a word in these scripts.
    if tokenized and tokenizer == "char" and characters > 8 * count(f"[{_UNSPACED}]+"):
        return "the text is said to be tokenized, but has no spaces between its words"
    return None


class Scorer:
    """Corpus BLEU and chrF against one reference, at once or summed over batches."""

    def __init__(self, lang: str, tokenized: bool = False) -> None:
        # sacrebleu gives no signature until it has seen how many references a sentence has.
        one_reference = [["."]]
        tokenizer = bleu_tokenizer(lang, tokenized)
        self._bleu = BLEU(tokenize=tokenizer, force=True, references=one_reference)
        self._chrf = CHRF(references=one_reference)
        self._bleu_size = 2 + 2 * self._bleu.max_ngram_order  # two lengths, matches, totals
        self._size = self._bleu_size + 3 * self._chrf.order  # hypothesis, reference, matches

    def score(self, hyps: Sequence[str], refs: Sequence[str]) -> Scores:
        if not hyps and not refs:
            raise ValueError("no sentences to score")
        return self.scores_of(self.statistics(hyps, refs), len(refs))

    def scores_of(self, totals: Sequence[float], sentences: int) -> Scores:
        bleu, chrf = self.from_statistics(totals)
        bleu_signature, chrf_signature = self.signatures()
        return Scores(
            bleu=bleu,
            chrf=chrf,
            bleu_signature=bleu_signature,
            chrf_signature=chrf_signature,
            sentences=sentences,
        )

    def statistics(self, hyps: Sequence[str], refs: Sequence[str]) -> list[int]:
        """Return n-gram counts that add up over batches. An empty batch gives zeros."""
        if len(hyps) != len(refs):
            raise ValueError(f"{len(hyps)} hypotheses for {len(refs)} references")
        if not hyps:
            return [0] * self._size
        rows = (self.counts([hyp], ref)[0] for hyp, ref in zip(hyps, refs, strict=True))
        return [sum(column) for column in zip(*rows, strict=True)]

    def counts(self, hyps: Sequence[str], ref: str) -> list[list[int]]:
        """The `statistics` of each translation of one sentence."""
        found: dict[str, list[int]] = {hyp: [] for hyp in hyps}
        # sacrebleu has no public way to chrF's counts. Its significance tests rest on these too.
        for metric in (self._bleu, self._chrf):
            (known,) = metric._cache_references([[ref]])
            for hyp, row in found.items():
                row += metric._compute_segment_statistics(metric._preprocess_segment(hyp), known)
        return [found[hyp] for hyp in hyps]

    def length(self, text: str) -> int:
        """In the tokens that BLEU counts."""
        return len(self._bleu._preprocess_segment(text).split())

    def from_statistics(self, totals: Sequence[float]) -> tuple[float, float]:
        """Return BLEU and chrF. The totals may have become floats on their way between GPUs."""
        if len(totals) != self._size:
            raise ValueError(f"expected {self._size} totals, got {len(totals)}")
        counts = [int(total) for total in totals]
        return self.bleu(counts), self.chrf(counts)

    def bleu(self, counts: list[int]) -> float:
        return self._bleu._compute_score_from_stats(counts[: self._bleu_size]).score

    def chrf(self, counts: list[int]) -> float:
        return self._chrf._compute_f_score(counts[self._bleu_size :])

    def signatures(self) -> tuple[str, str]:
        return str(self._bleu.get_signature()), str(self._chrf.get_signature())
