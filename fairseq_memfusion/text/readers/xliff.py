"""XLIFF 1.2 and 2.x, and Trados's SDLXLIFF. Each segment is a pair, in either direction."""

import sys
from collections.abc import Iterator
from functools import lru_cache
from xml.etree.ElementTree import Element

from fairseq_memfusion.text.pairs import Pair
from fairseq_memfusion.text.readers.markup import children, local, text_of, units
from fairseq_memfusion.text.readers.names import find, order_by_languages
from fairseq_memfusion.text.readers.reading import Context, Part
from fairseq_memfusion.text.readers.source import Source
from fairseq_memfusion.text.readers.tmx import other_languages

Segment = tuple[str, str, str]  # source, target and state
_UNTRANSLATED = ("new", "needs-translation")
_FUZZY = ("needs-", "initial", "fuzzy-match", "rejected", "draft")


def read_xliff(source: Source, context: Context) -> list[Part]:
    part, langs = Part(name=source.name), context.reading.langs
    seen: set[str] = set()
    ours = False
    for unit, line, around in units(source, ("trans-unit", "unit")):
        tags = (
            around.get("source-language") or around.get("srcLang", ""),
            around.get("target-language") or around.get("trgLang") or _own_language(unit),
        )
        seen.update(tags)
        step = _direction(tags, langs)
        ours = ours or bool(step)
        document = context.whole(source.name)
        if document:
            document = sys.intern(around.get("original") or document)
        locked = unit.get("translate", around.get("translate")) == "no"
        for *sides, state in _segments(unit):
            if not (sides[0].strip() or sides[1].strip()):  # only tags
                continue
            if not step:
                reason = "missing_language"
            elif locked or unit.get("restype") == "x-gettext-domain-header":
                reason = "not_translatable"
            elif not sides[1].strip() or state in _UNTRANSLATED:
                reason = "untranslated"
            else:
                reason = "fuzzy" if state.lower().startswith(_FUZZY) else ""
            first, second = sides[:: step or 1]
            part.add(Pair(first, second, source.name, line, document), reason)
    if seen and not ours:
        raise other_languages(source.name, seen, langs)
    return [part]


def _own_language(unit: Element) -> str:
    return "".join(target.get("xml:lang", "") for target in children(unit, "target")[:1])


@lru_cache(maxsize=1000)
def _direction(tags: tuple[str, str], langs: tuple[str, str]) -> int:
    """1 or -1, or 0 for other languages. The target language is optional in XLIFF."""
    if all(tags):
        order = order_by_languages(tags, langs)
        return order[1] - order[0] if order else 0
    return 1 if find(tags[:1], langs[0]) or not tags[0] else -1 if find(tags[:1], langs[1]) else 0


def _segments(unit: Element) -> Iterator[Segment]:
    if local(unit.tag) == "unit":
        for segment in children(unit, "segment"):
            parts = {local(child.tag): child for child in segment}
            state = segment.get("state", "")
            yield text_of(parts.get("source")), text_of(parts.get("target")), state
        return
    parts = {local(child.tag): child for child in unit}
    target = parts.get("target")
    state = "" if target is None else target.get("state") or target.get("state-qualifier", "")
    sources, targets = _marked(parts.get("seg-source")), _marked(target)
    if not sources or (not targets and text_of(target).strip()):
        yield text_of(parts.get("source")), text_of(target), state
        return
    states = {seg.get("id"): seg.get("conf") for seg in parts.get("seg-defs", ())}
    for key, marked in sources.items():
        yield (
            text_of(marked),
            text_of(targets.get(key)),
            states.get(key.replace("_x0020_", " ")) or state,
        )


def _marked(element: Element | None) -> dict[str, Element]:
    marks = () if element is None else element.iter()
    return {mark.get("mid", ""): mark for mark in marks if mark.get("mtype") == "seg"}
