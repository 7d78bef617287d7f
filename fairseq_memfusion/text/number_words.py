"""Numbers whose digits change in translation: 3.6亿 is 360 million, and 3月 is March."""

from collections.abc import Iterator
from decimal import Decimal

import regex

from fairseq_memfusion.text.languages import is_chinese, same_language
from fairseq_memfusion.text.slots import NUMBER, Span

LEFT_TO_THE_MODEL = ""  # as a span's text

_DIGITS = r"(?:[0-9]{1,3}(?:,[0-9]{3}){1,4}|[0-9]{1,12})(?:\.[0-9]{1,12})?"
_START = r"(?<![A-Za-z0-9_]|[0-9][.,])"
_SIGNS = r"(?P<signs>(?:[≥≤≈≠] ?)?[$€£¥]?(?:(?<!\S)[-+−±])?)"
_POWERS = {"十": 1, "百": 2, "千": 3, "万": 4, "萬": 4, "亿": 8, "億": 8}
_POWERS |= {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_NUMERAL = "[〇零一二三四五六七八九两兩十百千万萬亿億]"
_LARGE = r"[十百千]?(?:[万萬][亿億]?|[亿億])(?!用[表板]|向|能(?![源量]))"  # 万用表 is a multimeter
# 千克 is a unit, and 2019百度 no number.
_SMALL = r"(?<![0-9]{2})[百千](?![克米瓦伏欧赫焦卡帕牛安升字位比兆]|分[之比点])"
_CHINESE = regex.compile(
    rf"{_SIGNS}{_START}(?:(?P<from>{_DIGITS}) ?[-–~～到至] ?"
    rf"|(?P<vague>{_DIGITS} ?[、/] ?|(?<={_NUMERAL})|\.))?"
    rf"(?:(?P<value>{_DIGITS}) ?(?P<vague>[多余餘])?(?P<scale>{_LARGE}|{_SMALL})){{1,3}}"
    rf"(?P<rest>[0-9]{{1,4}}(?![0-9.年]))?(?P<vague>[多余餘][万萬亿億]|{_NUMERAL})?"
    rf"|{_START}[01]?[0-9] ?月"
)
_ENGLISH = regex.compile(
    rf"{_SIGNS}{_START}(?:(?P<from>{_DIGITS})(?: ?[-–~] ?| to )"
    rf"|(?P<vague>{_DIGITS}(?: ?/ ?| or | and )|\.))?(?P<value>{_DIGITS})[ -]"
    r"(?P<scale>hundred|thousand|[mb]illion|trillion)\b(?P<vague> (?:thousand|[mb]illion)\b)?",
    regex.IGNORECASE | regex.ASCII,
)
_IN_ENGLISH = {12: " trillion", 9: " billion", 6: " million"}
_IN_CHINESE = {8: "亿", 4: "万"}


def number_words(text: str, source_lang: str, target_lang: str) -> Iterator[Span]:
    """Between Chinese and English each is worked out. Whatever is unclear is left to the model."""
    langs = source_lang, target_lang
    is_known = any(map(is_chinese, langs)) and any(same_language(lang, "en") for lang in langs)
    pattern = _ENGLISH if same_language(source_lang, "en") else _CHINESE
    for match in pattern.finditer(text):
        values = _values(match.capturesdict()) if is_known else []
        written = "-".join(_written(value, target_lang) for value in values)
        written = f"{match['signs']}{written}" if values else LEFT_TO_THE_MODEL
        yield Span(match.start(), match.end(), NUMBER, written)


def _values(parts: dict[str, list[str]]) -> list[Decimal]:
    """One, or the two ends of a range, or none."""
    if parts["vague"] or not parts["value"]:
        return []
    total, power = Decimal(0), 0
    for digits, scale in zip(parts["value"], parts["scale"], strict=True):
        last, power = power, _POWERS.get(scale.lower()) or sum(map(_POWERS.__getitem__, scale))
        if last and power >= last:
            return []
        total += Decimal(digits.replace(",", "")).scaleb(power)
    for digits in parts.get("rest", ()):  # 1万5 is 15,000, and so is 1万5000
        total += Decimal(digits).scaleb(power - 1 if len(digits) == 1 else 0)
    if not parts["from"]:
        return [total]
    start = Decimal(parts["from"][0].replace(",", ""))  # 3 to 5 million, but 500 to 2 million
    return [start.scaleb(power) if start.scaleb(power) < total else start, total]


def _written(value: Decimal, lang: str) -> str:
    names, grouping = (_IN_CHINESE, "") if is_chinese(lang) else (_IN_ENGLISH, ",")
    power = next((power for power in names if value >= 10**power), 0)
    return f"{value.scaleb(-power).normalize():{grouping}f}{names.get(power, '')}"
