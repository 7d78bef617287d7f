"""What a language code says: its form in file names, and the script it is written in."""

import re

from fairseq_memfusion.errors import InputError

# These codes choose jieba, so the list is part of the stored format: adding one would change how
# existing data folders cut new text. That is why it is not the list in evaluation/scores.py.
_CHINESE = "zh zho chi cmn yue cn ch chs cht chinese"
# Languages with two scripts in common use (Serbian, Uzbek, ...) are left out.
_WRITTEN_IN = {
    "Latin": "en eng english af ca cs cy da de deu eo es spa et eu fi fr fra ga gl ha hr hu id is "
    "it lt lv ms mt nb nl nn no pl pt ro sk sl sq sv sw tl tr vi zu",
    "Han": _CHINESE,
    "Hiragana": "ja jpn jp",
    "Hangul": "ko kor",
    "Cyrillic": "ru rus be bg ky mk tg uk",
    "Greek": "el",
    "Arabic": "ar ara fa ps ug ur",
    "Hebrew": "he yi",
    "Devanagari": "hi hin mr ne",
    "Bengali": "bn",
    "Gujarati": "gu",
    "Tamil": "ta",
    "Telugu": "te",
    "Kannada": "kn",
    "Malayalam": "ml",
    "Sinhala": "si",
    "Thai": "th",
    "Lao": "lo",
    "Khmer": "km",
    "Myanmar": "my",
    "Tibetan": "bo",
    "Georgian": "ka",
    "Armenian": "hy",
    "Ethiopic": "am ti",
}
_SCRIPT = {code: script for script, codes in _WRITTEN_IN.items() for code in codes.split()}


def file_code(lang: str) -> str:
    """zh-Hans becomes zh_Hans, since fairseq finds the pair by cutting file names at `-`."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,31}", lang):
        raise InputError(f"{lang!r} is not a language code such as en, zh or pt-BR")
    return lang.replace("-", "_")


def _subtags(lang: str) -> list[str]:
    return re.split("[-_]", lang.strip().lower())


def same_code(one: str, other: str) -> bool:
    return _subtags(one) == _subtags(other)


def same_language(one: str, other: str) -> bool:
    """Whatever the region or script: zh_CN is ZH, and EN-US is en."""
    return _subtags(one)[0] == _subtags(other)[0] or (is_chinese(one) and is_chinese(other))


def script_of(lang: str) -> str | None:
    """The Unicode script that most sentences of the language contain, if known."""
    language, *rest = _subtags(lang)
    return "Latin" if "latn" in rest else _SCRIPT.get(language)


def is_chinese(lang: str) -> bool:
    return script_of(lang) == "Han"
