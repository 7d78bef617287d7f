"""Find what a translation must not change: numbers with units, identifiers, URLs, placeholders."""

from collections.abc import Iterator

import regex

from fairseq_memfusion.text.slots import NAME, NUMBER, Span, without_overlaps

# Groups repeat only so often, since the library takes quadratic time to go back over a long chain.
_ALNUM = r"[\p{Latin}\p{Greek}\p{Cyrillic}0-9_²³]"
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
        r"(?<![0-9])%%|\\[nrt](?![a-z]{3})",
        rf"{_START}[0-9A-Fa-f]{{2}}(?::[0-9A-Fa-f]{{2}}){{5,7}}{_END}",  # a MAC address
        r"\|[A-Za-z][A-Za-z0-9_-]{0,60}\||&(?:[a-z]{2,8}|#x?[0-9A-Fa-f]+);",  # |name|, &amp;
        r"""</?[A-Za-z0-9][A-Za-z0-9_./:-]{0,60}(?: [a-z:-]+="[^"<>]{0,200}")* ?/?>""",  # <b>
        r"``[ -_a-~]{1,80}``|`(?:(?!' )[ -_a-~]){1,80}`",
    ]
)

_DIGITS = r"(?:[0-9]{1,3}(?: [0-9]{3}){1,4}(?![0-9])|[0-9]+)(?:[.,:][0-9]+){0,15}"
_VALUE = rf"{_DIGITS}(?:[eE][-+]?[0-9]+|\^-?[0-9]+|[⁻⁺]?[⁰¹²³⁴-⁹]+)?"
_BASE_UNIT = "V(?:A|AC|DC|pp|rms)?|Ah?|Wh?|Hz|[ΩΩ]|[oO]hms?|F|H|s|m[²³]?|g|i?B|b|bps|sps|Pa|J|N·?m?"
_UNIT = (
    rf"(?:[pnuµμmckKMGT]?(?:{_BASE_UNIT})|dB[mi]?|°[CF]?|℃|℉|K|rpm|RPM|rad|mils?|ppm|px|dpi|m?L|ml)"
    r"(?:/(?:[µμum]?s²?|h|min|[cm]?m[²³]?|V|A|°C))?"
)
_MEASURE = rf"(?: ?[%‰]| ?{_UNIT}{_END}(?![-'’.][A-Za-z]))"
_QUANTITY = (
    rf"(?:[≥≤≈≠] ?)?[$€£¥]?"
    rf"(?:± ?|\+/- ?|(?<![^\s(\[（：:=≥≤≈≠\p{{Han}}])[-+−]|(?<![^\s(])\.)?{_START}{_VALUE}"
    rf"(?:{_MEASURE}?[-–~～/×x*][-+]?{_VALUE}){{0,15}}"
    rf"(?:{_MEASURE}|{_END}(?![-.]{_ALNUM}*[A-Z0-9_]|\.[a-z])|(?=[a-z]{{3,}}{_END}))"
)

_JOINED = rf"{_ALNUM}+(?:(?:[-.]|::|->){_ALNUM}+){{0,30}}"
_WORD = rf"(?:(?<![^\s(\"'“（：\p{{Han}}])(?:--?|\*?\.))?{_START}{_JOINED}(?:\+\+|\(\))?"
_PATH = rf"(?:(?<![^\s(\"'“（：\p{{Han}}])(?:[~.]{{0,2}}/|[A-Z]:\\)|{_START}{_JOINED}[/\\])"
_PATH += rf"\.?{_JOINED}(?:[/\\]\.?{_JOINED}){{0,30}}/?"
_CANDIDATE = regex.compile(
    rf"(?P<whole>{_START}(?:{_URL})|{_PLACEHOLDER})|(?P<quantity>{_QUANTITY})"
    rf"|(?P<path>{_PATH})|{_WORD}",
    regex.V1,
)
_IN_PATH = regex.compile(rf"(?P<quantity>{_QUANTITY})|{_WORD}", regex.V1)
# A quick look, since most words of most lines are plain.
_CHUNK = regex.compile(
    r"[0-9_²³%${|&<`@/\\]|[A-Za-z][A-Z]|\w[.:]:?\w|\(\)|\+\+|(?<!\w)[-.]-?[A-Za-z]|-[a-z]+-"
)

_IS_PATH = regex.compile(r"^[~./]|\\|_|\.[a-z]|/$")
_ARGUMENTS = regex.compile(r"\((?:[\w.&*\"'=-]{1,40}+(?:, ?)?){1,8}\)", regex.ASCII)
_IS_IDENTIFIER = regex.compile(
    r"[0-9_]|[²³]\w|[a-z][A-Z]|[A-Z]{2}[a-z]{2}|\w{2}\.[a-z]|\w\.[a-z]{2}|::|->|\(\)|\+\+"
    r"|^--|^-[A-Za-z]$|^\*?\.[a-z]|[A-Z]{2}[-.][A-Z]"
)
_IS_PROSE = regex.compile(r"(?:[a-z]+-)?(?:[0-9]+(?:st|nd|rd|th)|[12][0-9]{2}0s)(?:-[a-z]+)*|_+")
_IN_PROSE = regex.compile(r"(?:to|in|by|of|mid)-(?P<core>[0-9]+)(?:-[a-z]+)*")  # 3-to-8
# What is left of non-ESP32-based when its ordinary words are taken off.
_CORE = regex.compile(r"(?:[a-z]{2,}-){0,3}(?P<core>.*?[A-Z].*?)(?:-[a-z]{3,}){0,3}")
_LINKING = "a|an|and|as|at|by|for|in|it|non|not|of|off|on|one|or|out|over|per|the|to|up"
_DOUBTFUL = regex.compile(
    rf"(?P<core>[A-Z]{{2,}})s?|(?!.*\b(?:{_LINKING})\b)(?P<core>[a-z]+(?:-[a-z]+){{2,}})"
)
_LONGEST_PHRASE = 100  # characters. A longer word is not looked into


def find_literals(text: str) -> list[Span]:
    """In order."""
    return literals_and_doubts(text)[0]


def literals_and_doubts(text: str) -> tuple[list[Span], list[Span]]:
    """The second may be names or words: JTAG or NOTE, esp-iot-solution or real-time-clock."""
    spans = list(_spans(_CANDIDATE.finditer(text))) if _CHUNK.search(text) else []
    sure = without_overlaps(span for span, is_sure in spans if is_sure)
    return sure, [span for span, is_sure in spans if not is_sure]


def _spans(matches: Iterator[regex.Match[str]]) -> Iterator[tuple[Span, bool]]:
    for match in matches:
        found, group, text = match[0], match.lastgroup, match.string
        if group == "path" and not _IS_PATH.search(found):  # and/or, ESP32/ESP8266
            yield from _spans(_IN_PATH.finditer(text, *match.span()))
        elif group:
            yield (
                Span(match.start(), match.end(), NUMBER if group == "quantity" else NAME, found),
                True,
            )
        elif not (found.isalpha() and found[1:].islower()):
            yield from _in_word(text, *match.span())


def _in_word(text: str, start: int, end: int) -> Iterator[tuple[Span, bool]]:
    if end - start <= _LONGEST_PHRASE:
        if _IS_PROSE.fullmatch(text, start, end):
            return
        if core := _IN_PROSE.fullmatch(text, start, end):
            yield Span(core.start("core"), core.end("core"), NUMBER, core["core"]), True
            return
        if core := _CORE.fullmatch(text, start, end):
            start, end = core.span("core")
    if core := _DOUBTFUL.fullmatch(text, start, end):
        yield Span(start, core.end("core"), NAME, core["core"]), False
    elif _IS_IDENTIFIER.search(word := text[start:end]):
        if not word.isupper() and (call := _ARGUMENTS.match(text, end)):
            end = call.end()
        yield Span(start, end, NAME, text[start:end]), True
