"""gettext catalogues. Each message is a pair, in either direction."""

import re
from collections.abc import Iterator
from typing import Any

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.pairs import Pair
from fairseq_memfusion.text.readers.columns import HEAD, choose_order
from fairseq_memfusion.text.readers.names import (
    find,
    is_language,
    order_by_languages,
    order_of_two,
)
from fairseq_memfusion.text.readers.reading import Context, Part, one_line
from fairseq_memfusion.text.readers.source import MAX_RECORD, Source, too_long

_BATCH = 5000  # lines; polib's entries are many times the size of their text


class _Lines(str):
    """polib calls splitlines, which would also cut at U+2028 and the form feed."""

    def splitlines(self, keepends: bool = False) -> list[str]:
        return self.split("\n")


def read_po(source: Source, context: Context) -> list[Part]:
    import polib

    part, document = Part(name=source.name), context.whole(source.name)
    header: dict[str, str] = {}
    for before, text in _batches(source):
        try:
            catalogue = polib.pofile(_Lines(text), encoding="utf-8")
        except OSError as error:
            line = before + int(found[1] if (found := re.search(r"line (\d+)", str(error))) else 1)
            raise InputError(f"{source.name}, line {line}: not valid PO") from None
        header = header or catalogue.metadata
        for entry in catalogue:
            for original, translation in _forms(entry):
                line = before + max(1, entry.linenum)
                pair = Pair(one_line(original), one_line(translation), source.name, line, document)
                reason = "untranslated" if not translation else "fuzzy" * ("fuzzy" in entry.flags)
                part.add(pair, "obsolete" if entry.obsolete else reason)
    if part.pairs and _is_reversed(part, header, context):
        for index, pair in enumerate(part.pairs):
            part.pairs[index] = Pair(pair.target, pair.source, *pair[2:])
        part.skipped = [(Pair(p.target, p.source, *p[2:]), why) for p, why in part.skipped]
    return [part]


def _forms(entry: Any) -> list[tuple[str, str]]:
    if not entry.msgid_plural:
        return [(entry.msgid, entry.msgstr)]
    forms = entry.msgstr_plural  # Chinese has one for both numbers, and Arabic's first is for zero
    one, many = (1, 3) if len(forms) == 6 else (0, 1 if len(forms) > 1 else 0)
    return [(entry.msgid, forms.get(one, "")), (entry.msgid_plural, forms.get(many, ""))]


def _is_reversed(part: Part, header: dict[str, str], context: Context) -> bool:
    langs = context.reading.langs
    tags = [header.get("X-Source-Language", ""), header.get("Language", "").partition("@")[0]]
    if order := order_by_languages(tags, langs):
        return order == (1, 0)
    sides = [side for side, lang in enumerate(langs) if find(tags[1:], lang)]
    if len(sides) == 1:
        return sides == [0]
    if not sides and is_language(tags[1]):
        raise InputError(
            f"{part.name}: its language is {tags[1]}, not {' or '.join(langs)}; "
            "check --src and --tgt"
        )
    columns = order_of_two(context.reading.columns, langs)
    rows = [pair[:2] for pair in part.pairs[:HEAD]]
    order, reason = choose_order(rows, langs, part.name, columns=columns)
    part.notes.append(f"msgid is {langs[order[0]]} and msgstr {langs[order[1]]}, {reason}")
    part.remedy = f"give --columns {langs[order[1]]},{langs[order[0]]}"
    return order == (1, 0)


def _batches(source: Source) -> Iterator[tuple[int, str]]:
    """Whole entries, with the number of lines before them."""
    batch: list[str] = []
    start, size, translated = 1, 0, False  # of the entry that is being read
    number = 0
    for number, line in enumerate(source.lines(), 1):
        text = line.strip().removeprefix("#~").lstrip()
        if text.startswith("msgstr"):
            translated = True
        elif translated and text and text[0] != '"':
            start, size, translated = number, 0, False
            if len(batch) > _BATCH:
                yield number - 1 - len(batch), "\n".join(batch)
                batch.clear()
        if (size := size + len(line) + 1) > MAX_RECORD:
            raise too_long(source.name, start)
        if text.startswith(("msg", '"')) and not (text.endswith('"') and text.count('"') > 1):
            raise InputError(f'{source.name}, line {number}: not valid PO; a " is missing')
        batch.append(line)
    before = number - len(batch)
    while batch and re.match(r"\s*(#(?!~ )|$)", batch[-1]):  # polib loses the entry before these
        batch.pop()
    yield before, "\n".join(batch)
