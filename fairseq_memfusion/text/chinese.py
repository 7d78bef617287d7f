"""Cut runs of Chinese characters into words with jieba, and tag them."""

import re
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

# A line of a jieba user dictionary: word, optional frequency, optional part of speech.
_ENTRY = re.compile(r"(.+?)(?:\s+([0-9]+))?(?:\s+([a-z]+))?", re.DOTALL)


class ChineseCutter:
    def __init__(self, user_dict: Iterable[str] = ()) -> None:
        entries = [_ENTRY.fullmatch(line.strip()) for line in user_dict]
        self.user_words = {e[1]: int(e[2]) if e[2] else None for e in entries if e}
        self._user_tags = {e[1]: e[3] for e in entries if e and e[3]}

    @cached_property
    def _jieba(self) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # old escapes and pkg_resources
            import jieba

            tokenizer = jieba.Tokenizer()
            # initialize() would unmarshal a cache that anyone can plant in the temp folder.
            tokenizer.FREQ, tokenizer.total = tokenizer.gen_pfdict(tokenizer.get_dict_file())
        tokenizer.initialized = True
        for word, frequency in self.user_words.items():
            if frequency == 0:  # "never a word", which add_word would tell every tokenizer
                tokenizer.FREQ[word] = 0
            else:
                tokenizer.add_word(word, frequency)
        return tokenizer

    @cached_property
    def _tagger(self) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            from jieba import posseg

        tagger = posseg.POSTokenizer(self._jieba)
        tagger.word_tag_tab.update(self._user_tags)
        return tagger

    def tag(self, line: str) -> Iterator[tuple[str, str]]:
        """Words and their parts of speech. jieba's tagger cuts a little differently from `cut`."""
        return ((pair.word, pair.flag) for pair in self._tagger.cut(line))

    def is_listed(self, word: str) -> bool:
        """As opposed to guessed from its characters."""
        return bool(self._jieba.FREQ.get(word))

    def cut(self, run: str) -> Iterator[str]:
        for word in self._jieba.cut(run):
            if self.user_words.get(word) == 0:
                yield from word
            else:
                yield word
