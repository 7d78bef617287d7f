"""Find the languages among names: a header's, JSON keys, file endings or language tags."""

import re
from collections.abc import Sequence

from fairseq_memfusion.text.languages import same_code, same_language, script_of

Order = tuple[int, int]  # the source's column and the target's
_SPELLINGS = {
    "en": "eng english 英文 英语 英語",
    "zh": "chinese mandarin 中文 汉语 漢語",
    "zh_hans": "chs zhs 简体中文 简体",
    "zh_hant": "cht zht 繁體中文 繁体中文 繁體 繁体",
    "de": "deu ger german deutsch 德文 德语",
    "fr": "fra fre french français 法文 法语",
    "es": "spa spanish español 西班牙语",
    "it": "ita italian italiano",
    "pt": "por portuguese português",
    "nl": "nld dutch",
    "ru": "rus russian русский 俄文 俄语",
    "ja": "jpn jp japanese 日本語 日文 日语",
    "ko": "kor korean 한국어 韩文 韩语",
    "ar": "ara arabic",
    "source": "src original 原文 源文 源语言",
    "target": "tgt trg translation 翻译 翻譯 译文 譯文 目标语言",
}
_MEANING = {name: code for code, names in _SPELLINGS.items() for name in names.split()}
_ROLES = ["source", "target"]
_FILLER = {"text", "sentence", "sentences", "segment", "string", "term", "simplified"}
_FILLER |= {"句子", "文本", "内容", "术语"}
_ABOUT = {"id", "url", "link", "file", "path", "score", "len", "length", "count", "note", "comment"}
_OTHER_ROLES = (("input", "source", "src"), ("output", "reference", "ref"))
_WORDS = re.compile(
    "|".join(sorted((w for w in (*_MEANING, *_FILLER) if not w.isascii()), key=len)[::-1])
    + r"|[^\W_]+"
)
_TRADITIONAL = {"hant", "tw", "hk", "mo", "traditional"}
_SIMPLIFIED = {"hans", "cn", "sg"}


def code_of(name: str) -> str:
    """`English (US)` is en_us, `text_zh` is zh and `Source text` is source. A phrase is ""."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name.strip().strip('":：')).lower()
    # `Source (EN)`, `英文原文` and `英文 English` have a language, or else a role, and no more.
    meanings = {_MEANING.get(word, word) for word in _WORDS.findall(name)} - _FILLER
    only = meanings - {*_ROLES} or meanings
    if len(only) == 1 and only & _SPELLINGS.keys() and not name.endswith(tuple(".?!。？！")):
        return only.pop()
    if meanings & _ABOUT and len(meanings) > 1:  # such as en_url
        return ""
    name = re.sub(r"^(simplified|traditional) (chinese)$", r"\2_\1", name)
    words = re.split(r"[-_.]|\s*[(（]|[)）]|\s+(?=\w+$)", name)
    if " " in name and "(" not in name and not _FILLER.intersection(words):
        words = [word for word in words if word not in ("source", "target", "translation")]
        if len(words) != 1:
            return ""
    first, *rest = [word for word in words if word and word not in _FILLER] or [""]
    return "_".join([_MEANING.get(first, first), *rest])


def is_language(name: str) -> bool:
    code = code_of(name)
    return script_of(code) is not None and code not in ("id", "no")  # far likelier a row number


def is_traditional(code: str) -> bool | None:
    """Of Chinese, where the code says."""
    subtags = set(code.split("_")[1:])
    if subtags & _TRADITIONAL and "hans" not in subtags:
        return True
    return False if subtags & _SIMPLIFIED else None


def find(names: Sequence[str], lang: str) -> list[int]:
    """The closest matches: the same code, else the same writing system, else the same language."""
    exact = [i for i, name in enumerate(names) if same_code(name, lang)]
    wanted = code_of(lang) or lang
    codes = {i: code for i, code in enumerate(map(code_of, names)) if same_language(code, wanted)}
    return (
        exact
        or [i for i, code in codes.items() if code == wanted]
        or [
            i
            for i, code in codes.items()
            if is_traditional(wanted) is not None and is_traditional(code) == is_traditional(wanted)
        ]
        or list(codes)
    )


def order_by_languages(names: Sequence[str], langs: tuple[str, str]) -> Order | None:
    match [find(names, lang) for lang in langs]:
        case [[source], [target]] if source != target:
            return source, target
    return None


def order_of_two(columns: Sequence[str], langs: tuple[str, str]) -> Order | None:
    """What --columns says of two files or fields. It may have been meant for a wider table."""
    order = order_by_names(columns, langs)
    return order and ((0, 1) if order[0] < order[1] else (1, 0))


def order_by_names(names: Sequence[str], langs: tuple[str, str]) -> Order | None:
    """None unless both sides are named once, by language or as source and target."""
    if order := order_by_languages(names, langs):
        return order
    roles = [(code, i) for i, code in enumerate(map(code_of, names)) if code in _ROLES]
    if sorted(code for code, _ in roles) == _ROLES:
        return min(roles)[1], max(roles)[1]
    if len(roles) == sum(map(is_language, names)) == 1:  # "English" and "Translation"
        match [find(names, lang) for lang in langs]:
            case [[source], []]:
                return source, roles[0][1]
            case [[], [target]]:
                return roles[0][1], target
    plain = [name.strip().lower() for name in names]
    match [[i for i, name in enumerate(plain) if name in role] for role in _OTHER_ROLES]:
        case [[source], [target]]:
            return source, target
    return None
