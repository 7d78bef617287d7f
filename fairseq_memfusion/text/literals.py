"""Find what a translation must not change: numbers with units, identifiers, URLs, placeholders."""

from collections.abc import Iterator

import regex

from fairseq_memfusion.text.slots import NAME, NUMBER, Span, without_overlaps

_ALNUM = r"[\p{Latin}\p{Greek}\p{Cyrillic}0-9_]"
_START, _END = rf"(?<!{_ALNUM})", rf"(?!{_ALNUM})"

_URL_PART = r"""[[!-~]--[<>"`()]]"""
_URL = (
    rf"(?:[a-z][a-z0-9+]{{1,15}}://|www\.)(?:{_URL_PART}|\({_URL_PART}*\))+(?<![.,;:!?'\]])"
    r"|[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+"
)
_PLACEHOLDER = "|".join(
    [
        r"\{\{ ?[\w.|:-]{1,60} ?\}\}|[$#%]?\{[[\w.:!<>^+,#%\[\]-]--\p{Han}]{0,60}\}",  # {count}
        r"\$\(\w{1,60}\)|\$[A-Za-z_][A-Za-z0-9_]*|%[A-Z_]{2,60}%",  # $(CC), $HOME, %PATH%
        r"(?<![0-9])%(?:\d\$|\(\w{1,60}\))?[-+#0]?\d*(?:\.\d+)?(?:ll?|hh?|z)?[a-zEGX@](?![A-Za-z])",
        r"(?<![0-9])%[1-9](?![0-9])",  # Qt
        r"\|[A-Za-z][A-Za-z0-9_-]{0,60}\||&(?:[a-z]{2,8}|#x?[0-9A-Fa-f]+);",  # |name|, &amp;
        r"""</?[A-Za-z0-9][A-Za-z0-9_./:-]{0,60}(?: [a-z:-]+="[^"<>]{0,200}")* ?/?>""",  # <b>
        r"``[ -_a-~]{1,80}``|`[ -_a-~]{1,80}`",
    ]
)

_DIGITS = r"[0-9]+(?:[.,:][0-9]+)*"
_VALUE = rf"{_DIGITS}(?:[eE][-+]?[0-9]+|\^-?[0-9]+)?"
_BASE_UNIT = "V(?:A|AC|DC|pp|rms)?|Ah?|Wh?|Hz|[ΩΩ]|[oO]hms?|F|H|s|m[²³]?|g|i?B|b|bps|sps|Pa|J|N·?m?"
_UNIT = (
    rf"(?:[pnuµμmckKMGT]?(?:{_BASE_UNIT})|dB[mi]?|°[CF]?|℃|℉|K|rpm|RPM|rad|mils?|ppm|px|dpi|m?L|ml)"
    r"(?:/(?:[µμum]?s²?|h|min|[cm]?m[²³]?|V|A|°C))?"
)
_MEASURE = rf"(?: ?[%‰]| ?{_UNIT}{_END}(?![-'’.][A-Za-z]))"
_QUANTITY = (
    rf"(?:± ?|\+/- ?|(?<![^\s(\[（：:=\p{{Han}}])[-+−]|(?<![^\s(])\.)?{_START}{_VALUE}"
    rf"(?:{_MEASURE}?[-–~～/×x*][-+]?{_VALUE})*"
    rf"(?:{_MEASURE}|{_END}(?![-.]{_ALNUM}*[A-Z0-9_]|\.[a-z])|(?=[a-z]{{3,}}{_END}))"
)

_JOINED = rf"{_ALNUM}+(?:(?:[-.]|::|->){_ALNUM}+)*"
_WORD = rf"(?:(?<![^\s(\"'“（：\p{{Han}}])(?:--?|\*?\.))?{_START}{_JOINED}(?:\+\+|\(\))?"
_PATH = rf"(?:(?<![^\s(\"'“（：\p{{Han}}])(?:[~.]{{0,2}}/|[A-Z]:\\)|{_START}{_JOINED}[/\\])"
_PATH += rf"\.?{_JOINED}(?:[/\\]\.?{_JOINED})*/?"
_CANDIDATE = regex.compile(
    rf"(?P<whole>{_START}(?:{_URL})|{_PLACEHOLDER})|(?P<quantity>{_QUANTITY})"
    rf"|(?P<path>{_PATH})|{_WORD}",
    regex.V1,
)
_IN_PATH = regex.compile(rf"(?P<quantity>{_QUANTITY})|{_WORD}", regex.V1)
# A quick look, since most words of most lines are plain.
_CHUNK = regex.compile(
    r"[0-9_%${|&<`@/\\]|[A-Za-z][A-Z]|\w[.:]:?\w|\(\)|\+\+|(?<!\w)[-.]-?[A-Za-z]|-[a-z]+-"
)

_IS_PATH = regex.compile(r"^[~./]|\\|_|\.[a-z]|/$")
_LINKING_WORDS = "a|an|and|as|at|by|for|in|it|non|not|of|off|on|one|or|out|over|per|the|to|up"
_ARGUMENTS = regex.compile(r"\((?:[\w.&*\"'=-]{1,40}+(?:, ?)?){1,8}\)", regex.ASCII)
_IS_IDENTIFIER = regex.compile(
    r"[0-9_]|[a-z][A-Z]|[A-Z]{2}[a-z]{2}|\w{2}\.[a-z]|\w\.[a-z]{2}|::|->|\(\)|\+\+"
    r"|^--|^-[A-Za-z]$|^\*?\.[a-z]|[A-Z]{2}-[A-Z]"
    rf"|^(?!.*\b(?:{_LINKING_WORDS})\b)[a-z]+(?:-[a-z]+){{2,}}$"  # esp-iot-solution, not up-to-date
)
_IS_PROSE = regex.compile(r"[0-9]+(?:st|nd|rd|th)(?:-[a-z]+)*|_+")
# What is left of non-ESP32-based when its ordinary words are taken off.
_CORE = regex.compile(r"(?:[a-z]{2,}-)*(?P<core>.*?[A-Z].*?)(?:-[a-z]{3,})*")
_ABBREVIATION = regex.compile(r"(?P<core>[A-Z]{2,})s?")


def find_literals(text: str, abbreviations: bool = False) -> list[Span]:
    """In order. Words in capitals may be NOTE as well as JTAG, so they come only if asked for."""
    if not _CHUNK.search(text):
        return []
    return without_overlaps(_spans(_CANDIDATE.finditer(text), abbreviations))


def _spans(matches: Iterator[regex.Match[str]], abbreviations: bool) -> Iterator[Span]:
    for match in matches:
        found, group = match[0], match.lastgroup
        if group == "quantity":
            yield Span(match.start(), match.end(), NUMBER, found)
        elif group == "path" and not _IS_PATH.search(found):  # and/or, ESP32/ESP8266
            yield from _spans(_IN_PATH.finditer(match.string, *match.span()), abbreviations)
        elif group:
            yield Span(match.start(), match.end(), NAME, found)
        elif not (found.isalpha() and found[1:].islower()) and not _IS_PROSE.fullmatch(found):
            start, end = core.span("core") if (core := _CORE.fullmatch(found)) else (0, len(found))
            if abbreviations and (letters := _ABBREVIATION.fullmatch(found, start, end)):
                end = letters.end("core")
            elif not _IS_IDENTIFIER.search(found[start:end]):
                continue
            start, end = match.start() + start, match.start() + end
            if not found.isupper() and (call := _ARGUMENTS.match(match.string, end)):
                end = call.end()
            yield Span(start, end, NAME, match.string[start:end])
