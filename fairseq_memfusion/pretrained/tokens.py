"""Cut text into a BERT's tokens, and say where in the text each one lies."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import regex

from fairseq_memfusion.text.chinese import ChineseCutter

Span = tuple[int, int]

_CHINESE_WORD = regex.compile(r"\p{Han}{2,}")
_CHARACTER_OR_REST = regex.compile(r"\p{Han}|\P{Han}+")
_SURROGATE = re.compile("[\ud800-\udfff]")  # undecodable input, which tokenizers refuses


class Token(NamedTuple):
    id: int
    start: int
    end: int


class _DictionaryCutter(ChineseCutter):
    """jieba as WoBERT runs it: on the whole line, and guessing no new words."""

    def cut(self, run: str) -> Iterator[str]:
        return self._jieba.cut(run, HMM=False)


class Tokenizer:
    """Wraps a fast tokenizer of transformers."""

    def __init__(self, loaded: Any) -> None:
        self.cls: int = loaded.cls_token_id
        self.sep: int = loaded.sep_token_id
        self.unknown: int = loaded.unk_token_id
        self.max_length: int = loaded.model_max_length
        self.vocabulary: dict[str, int] = loaded.get_vocab()
        self._special = frozenset(loaded.all_special_ids)
        self._backend = loaded.backend_tokenizer
        self._backend.no_truncation()
        self._backend.no_padding()
        self._backend.encode_special_tokens = True  # a "[SEP]" in the text is only text
        # SentencePiece vocabularies have Chinese words too, but find them without help.
        wordpiece = type(self._backend.model).__name__ == "WordPiece"
        has_words = wordpiece and any(map(_CHINESE_WORD.fullmatch, self.vocabulary))
        self._jieba = _DictionaryCutter() if has_words else None

    def cut(self, text: str) -> list[Token]:
        """With no [CLS] or [SEP]."""
        text = _SURROGATE.sub("\ufffd", text)
        if self._jieba is None:
            return list(self._subwords(text, 0))
        tokens, start = [], 0
        for word in self._jieba.cut(text):
            if word in self.vocabulary:
                tokens.append(Token(self.vocabulary[word], start, start + len(word)))
            else:  # each character alone, since WoBERT has no ## form of any
                for part in _CHARACTER_OR_REST.finditer(word):
                    tokens.extend(self._subwords(part[0], start + part.start()))
            start += len(word)
        return tokens

    def _subwords(self, text: str, offset: int) -> Iterator[Token]:
        encoding = self._backend.encode(text, add_special_tokens=False)
        for index, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            # SentencePiece can spell a special token, and counts a word's space as part of it.
            index = self.unknown if index in self._special else index
            start = end - len(text[start:end].lstrip())
            yield Token(index, offset + start, offset + end)
