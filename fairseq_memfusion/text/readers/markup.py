"""Stream the translation units of an XML file, and take the text out of their inline tags."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.readers.reading import one_line
from fairseq_memfusion.text.readers.source import MAX_RECORD, Source

MAX_DEPTH = 100
_MAX_UNIT_BYTES = 4 * MAX_RECORD  # a unit holds each language, and much markup
# These hold the original file's formatting codes, not text.
_CODES = {"bpt", "ept", "it", "ph", "ut", "x", "bx", "ex", "sc", "ec"}
_BREAK = re.compile(
    r"(?:x-|xlf:)?(?:lb|br|tab)|<br\s*/?>|\\(?:line|tab|par|n|t)\s*|\s+", re.IGNORECASE
)


class Unit(NamedTuple):
    element: Element
    line: int
    inherited: dict[str, str]  # the attributes of the elements around it


@lru_cache(maxsize=1000)
def local(tag: str) -> str:
    return tag.rpartition(":")[2]


def children(element: Element, tag: str) -> list[Element]:
    return [child for child in element if local(child.tag) == tag]


def units(source: Source, tags: Collection[str]) -> Iterator[Unit]:
    """Nothing outside a unit is kept: Trados stores whole documents there. No DTD is fetched."""
    parser = expat.ParserCreate("utf-8")
    parser.buffer_text = True
    around: list[dict[str, str]] = [{}]
    ready: list[Unit] = []
    builder = TreeBuilder()
    depth = line = offset = 0  # of the open unit

    def refuse(cause: str, at: int = 0) -> InputError:
        return InputError(f"{source.name}, line {at or parser.CurrentLineNumber}: {cause}")

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal builder, depth, line, offset
        if depth + len(around) > MAX_DEPTH:
            raise refuse(f"tags are nested deeper than the limit of {MAX_DEPTH}")
        if not depth:
            if local(tag) not in tags:
                around.append(around[-1] | attributes)
                return
            builder, line, offset = TreeBuilder(), parser.CurrentLineNumber, parser.CurrentByteIndex
            parser.CharacterDataHandler = builder.data
        depth += 1
        builder.start(tag, attributes)

    def end(tag: str) -> None:
        nonlocal depth
        if not depth:
            around.pop()
            return
        element = builder.end(tag)
        depth -= 1
        if not depth:
            parser.CharacterDataHandler = None
            ready.append(Unit(element, line, around[-1]))

    def entity(name: str, *_: object) -> None:
        raise refuse(f"the XML entity {name} is not read; write its text instead")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.EntityDeclHandler = parser.SkippedEntityHandler = entity
    fed = 0
    try:
        for text in source.blocks():
            # Editors leave blank lines above the declaration, where XML allows none.
            data = (text if fed else re.sub(r"\A(\s+)(<\?xml.*?\?>)", r"\2\1", text)).encode()
            parser.Parse(data)
            fed += len(data)
            if fed - (offset if depth else parser.CurrentByteIndex) > _MAX_UNIT_BYTES:
                cause = f"a unit or tag is longer than the limit of {_MAX_UNIT_BYTES:,} bytes"
                raise refuse(cause, line if depth else 0)
            yield from ready
            ready.clear()
        parser.Parse(b"", True)
    except expat.ExpatError as error:
        cause = f"broken XML at column {error.offset + 1} ({expat.ErrorString(error.code)})"
        raise refuse(f"{cause}; look for a control character, & or <", error.lineno) from None
    yield from ready


def text_of(segment: Element | None) -> str:
    if segment is None:
        return ""
    return one_line("".join(_pieces(segment)) if len(segment) else segment.text or "")


def _pieces(element: Element) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        tag = local(child.tag)
        if tag in _CODES:
            hints: Sequence[str | None] = [
                child.text,
                *map(child.get, ("type", "ctype", "subType")),
            ]
            if any(hint and _BREAK.fullmatch(hint) for hint in hints):
                yield "\n"
        elif tag == "cp":  # a control character, which XML cannot hold
            code = child.get("hex", "")
            yield chr(int(code, 16)) if re.fullmatch("0*[0-9A-Fa-f]{1,2}", code) else "\ufffd"
        elif child.get("mtype") != "x-sdl-deleted":  # a tracked change
            yield from _pieces(child)
        yield child.tail or ""
