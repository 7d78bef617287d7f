"""Input past the stated limits is refused."""

import gzip

import pytest
from corpus_files import (
    FORMATS,
    PAIRS,
    TABLE,
    edited,
    read,
    refused,
    tmx,
    xlsx,
)

from fairseq_memfusion.text.readers import (
    source,
    workbook,
)


@pytest.mark.parametrize("name", [*FORMATS, "a.xlsx", "a.en"])
def test_a_huge_line_is_refused(write, name):
    huge = "long " * 1_300_000
    if name == "a.xlsx":
        paths = [write(name, edited(xlsx(Sheet=[("HUGE", "长")]), b"HUGE", huge.encode()))]
    elif name == "a.en":
        paths = [write(name, huge), write("a.zh", "长")]
    else:
        paths = [write(name, FORMATS[name]([("HUGE", "长")]).replace("HUGE", huge))]
    with refused("longer than the limit"):
        read(*paths)


@pytest.mark.parametrize("row", ["\n", "on\t开\n"])
def test_a_gzip_bomb_is_refused(write, row):
    member = gzip.compress(row.encode() * (2_000_000 // len(row)))
    with refused("expands beyond the limit of 100 times"):
        read(write("a.tsv", member * 1000))


def test_other_endless_things_are_refused(write, monkeypatch):
    entities = '<!DOCTYPE tmx [<!ENTITY a "ha"><!ENTITY b "&a;&a;">]>'
    outside = f'<!DOCTYPE tmx [<!ENTITY b SYSTEM "{write("other.txt", "text").as_uri()}">]>'
    book = xlsx(Sheet=PAIRS)
    for name, content, message in [
        ("a.tmx", tmx({"en": "&b;", "zh": "哈"}, head=entities), "entity a is not read"),
        ("a.tmx", tmx({"en": "&b;", "zh": "哈"}, head=outside), "entity b is not read"),
        ("a.tmx", tmx({"en": "&b;"}, head='<!DOCTYPE tmx SYSTEM "a.dtd">'), "entity b is not"),
        ("a.tmx", tmx({"en": "<hi>" * 1000}), "nested deeper"),
        ("a.xlf", '<xliff a="' + "long " * 1_100_000, "longer than the limit"),
        ("a.tsv", TABLE + "\n" * 2_200_000, "limit of 1 MB of blank lines"),
        ("a.csv", 'on,开\n"' + ("long " * 200 + "\n") * 1100, 'line 2: longer.*" left open'),
        ("a.xlsx", edited(book, b"<sheetData>", b"<sheetData>" + b"<row/>" * 3_000_000), "expands"),
        ("a.xlsx", edited(book, b"<worksheet", entities.encode() + b"<worksheet"), "entities"),
    ]:
        with refused(message):
            read(write(name, content))
    monkeypatch.setattr(workbook, "MAX_ROWS", 100)
    with refused("a sheet has more than the limit"):
        read(write("a.xlsx", edited(book, b'<row r="3"', b'<row r="9999999999"')))
    monkeypatch.setattr(source, "MAX_STREAM_LINES", 2)
    with refused("expands beyond the limit of .* 2 lines"):
        read(write("a.tsv.gz", TABLE))
