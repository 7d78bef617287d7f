"""JSON Lines: flat objects, or Hugging Face's {"translation": {"en": ..., "zh": ...}}."""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.pairs import Pair
from fairseq_memfusion.text.readers.columns import HEAD
from fairseq_memfusion.text.readers.names import order_by_languages
from fairseq_memfusion.text.readers.reading import Context, Part, one_line
from fairseq_memfusion.text.readers.source import Source
from fairseq_memfusion.text.readers.table import lay_out, names_other_languages
from fairseq_memfusion.text.readers.weights import WEIGHT, weight_of

_SURROGATE = re.compile("[\ud800-\udfff]")
_MAX_KEYS = 1000


def read_jsonl(source: Source, context: Context) -> list[Part]:
    part, records = Part(name=source.name), _records(source)
    head = list(islice(records, HEAD))
    keys = list(dict.fromkeys(key for _, record in head for key in record))[:_MAX_KEYS]
    names_other_languages(source.name, keys, context.reading)
    if order_by_languages(keys, context.reading.langs):  # keys have no order to speak of
        context = replace(context, reading=replace(context.reading, columns=()))
    sample = head[:: 1 + len(head) // 2000]
    rows = [(n, [v if isinstance(v := r.get(k), str) else "" for k in keys]) for n, r in sample]
    layout = lay_out(part, rows, keys, replace(context, usual={}))
    if max(layout.order) >= len(keys):
        raise InputError(f"{source.name}: too few keys ({', '.join(keys)}); check --columns")
    names = [keys[column] for column in layout.order]
    langs = context.reading.langs
    part.notes[0] = f'{langs[0]} is "{names[0]}" and {langs[1]} "{names[1]}", {layout.reason}'
    if order_by_languages(keys, langs):
        part.remedy = "exchange the keys in the file"
    document_key = None if layout.document is None else keys[layout.document]
    # The first record with a weight may come after the head.
    weight_key = WEIGHT * context.made_up if layout.weight is None else keys[layout.weight]

    def text(line: int, key: str, value: object) -> str:
        if isinstance(value, str) and not _SURROGATE.search(value):
            return one_line(value)
        if value is None or isinstance(value, float):  # pandas writes NaN for nothing
            return ""
        raise InputError(f'{source.name}, line {line}: "{key}" is not valid text')

    for line, record in chain(head, records):
        first, second = record.get(names[0]), record.get(names[1])
        document = text(line, document_key, record.get(document_key)) if document_key else ""
        sides = text(line, names[0], first), text(line, names[1], second)
        weight = weight_of(record.get(weight_key), source.name, line) if weight_key else 1.0
        pair = Pair(*sides, source.name, line, sys.intern(document.strip()), weight)
        # In validation and test, a missing side is an empty one.
        is_pair = (isinstance(first, str) and isinstance(second, str)) or context.held_out
        part.add(pair, "" if is_pair else "missing_language")
    return [part]


def _records(source: Source) -> Iterator[tuple[int, dict[str, Any]]]:
    # Numbers stay as they were written, so a float is NaN or infinite. A raw tab or NUL is text.
    decode = json.JSONDecoder(parse_int=str, parse_float=str, strict=False).decode
    for number, line in enumerate(source.lines(), 1):
        if not line.strip():
            continue
        try:
            record = decode(line.removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"{source.name}, line {number}: not a whole JSON object; JSON Lines has one a line"
            )
        if isinstance(record.get("translation"), dict):
            record.update(record.pop("translation"))
        yield number, {key.strip().lower(): value for key, value in record.items()}
