"""What is particular to each format."""

import datetime

import pytest
from corpus_files import (
    BACK,
    PAIRS,
    edited,
    jsonl,
    po,
    read,
    reasons,
    refused,
    texts,
    tmx,
    unit,
    xliff,
    xlsx,
)


def test_json_records_may_differ(write):
    records = [
        {"en": "on", "zh": "开"},
        {"ZH": 5.10, "EN": 5},
        {"en": "a"},
        {"en": "b", "zh": None},
    ]
    corpus = read(write("a.jsonl", jsonl([*records, {"en": "c", "zh": ""}])))
    assert texts(corpus) == [("on", "开"), ("5", "5.1"), ("c", "")]
    assert reasons(corpus) == [("a", "missing_language"), ("b", "missing_language")]
    assert texts(read(write("b.jsonl", jsonl({"q": b, "a": a} for a, b in PAIRS)))) == PAIRS


def test_workbook_cells_are_read_as_text(write):
    values = [12, 0.1 + 0.2, True, datetime.date(2024, 5, 1), "#REF!", "=1+1"]
    book = xlsx(Sheet=[("en", "zh"), *((value, "值") for value in values), ("alone",)])
    with refused("line 7: the formula in A7 has no saved result"):
        read(write("a.xlsx", book))
    book = edited(book, b"</f><v></v>", b"</f><v>2</v>")
    book = edited(book, b'ref="A1:B8"', b'ref="A1"')  # a size that would hide the rows
    corpus = read(write("a.xlsx", book))
    assert [p.source for p in corpus.pairs] == ["12", "0.3", "TRUE", "2024-05-01", "", "2", "alone"]


def test_every_sheet_of_pairs_is_read(write):
    notes = [("Author", "Ann"), ("Version", "two")]
    path = write("a.xlsx", xlsx(["Old"], Notes=notes, One=PAIRS, Empty=[], Two=BACK, Old=PAIRS[:1]))
    corpus = read(path)
    assert texts(corpus) == PAIRS * 2
    assert corpus.pairs[-1].place.endswith("a.xlsx [Two], line 3")
    assert any("Notes, Empty, Old" in note for note in corpus.notes)
    assert texts(read(path, sheets=("old",))) == PAIRS[:1]
    with refused("--sheet one of Notes, One"):
        read(path, sheets=("Three",))


def test_an_empty_sheet_does_not_hide_the_advice_for_an_unclear_one(write):
    with refused("--columns en,zh"):
        read(write("a--b.xlsx", xlsx(Empty=[], Numbers=[("1", "2", "3"), ("4", "5", "6")])))


def test_tmx_codes_go_and_their_text_stays(write):
    tagged = (
        '\n  Press <bpt i="1">&lt;a title="<sub>Tip</sub>"&gt;</bpt><hi>Start</hi><ept i="1">'
        '&lt;/a&gt;</ept><ph>&lt;br/&gt;</ph>now<it pos="begin">{\\b</it><ut>}</ut> &amp; wait\n'
    )
    text = tmx(
        {"zh-TW": "開始", "de": "Los", "zh-CN": "开始<ph>%1</ph>", "EN-US": tagged},
        {"en-GB": "only traditional", "zh-TW": "繁體"},
        {"en": "empty", "zh-CN": ""},
        head='<?xml version="1.0"?><!DOCTYPE tmx SYSTEM "absent.dtd">',
    )
    corpus = read(
        write("a.tmx", text.replace('xml:lang="zh-CN', 'lang="zh-CN')), langs=("en", "zh_Hans")
    )
    assert texts(corpus) == [("Press Start now & wait", "开始")]
    assert reasons(corpus) == [("only traditional", "missing_language"), ("empty", "untranslated")]
    assert corpus.pairs[0].line == 3


def test_xml_in_the_encoding_that_it_declares(write):
    text = tmx({"en": "size", "de": "Größe"}, head='<?xml version="1.0" encoding="ISO-8859-1"?>')
    for encoding in "latin-1", "utf-8":
        path = write("a.tmx", text.encode(encoding))
        assert texts(read(path, langs=("en", "de"))) == [("size", "Größe")]


def test_xliff_1(write):
    body = (
        unit('Press <g id="1">Start</g><x ctype="lb"/>now<ph>%s</ph>', '<bx id="1"/>按开始')
        + unit("review", "待审", 'state="needs-review-translation"')
        + unit("match", "匹配", 'state-qualifier="fuzzy-match"')
        + unit("edited", "已改", 'state="final" state-qualifier="fuzzy-match"')
        + unit("copy", "copy", 'state="new"')
        + "<trans-unit><source>hint</source><alt-trans><target>提示</target></alt-trans>"
        + "</trans-unit>"
        + f'<group translate="no">{unit("brand", "品牌")}</group>'
    )
    corpus = read(write("a.xliff", xliff(body, 'source-language="en"')))
    assert texts(corpus) == [("Press Start now", "按开始"), ("edited", "已改")]
    assert dict(reasons(corpus)) == {
        **{"review": "fuzzy", "match": "fuzzy", "brand": "not_translatable"},
        **{"copy": "untranslated", "hint": "untranslated"},
    }


def test_trados_segments_are_paired_by_their_ids(write):
    def marks(**segments):
        return " ".join(f'<mrk mtype="seg" mid="{k}">{v}</mrk>' for k, v in segments.items())

    body = (
        "<trans-unit><source>On. Off. Up. Down.</source>"
        f"<seg-source><g>{marks(a='On.', b='Off.', c='Up.', d='Down.')}</g></seg-source><target>"
        + marks(b='关<mrk mtype="x-sdl-deleted">闭</mrk>。', a="开。", c="上。", d="")
        + '</target><sdl:seg-defs><sdl:seg id="a" conf="Translated"/><sdl:seg id="c" conf="Draft"/>'
        "</sdl:seg-defs></trans-unit>"
    )
    corpus = read(write("a.sdlxliff", xliff(body)))
    assert texts(corpus) == [("On.", "开。"), ("Off.", "关。")]
    assert reasons(corpus) == [("Up.", "fuzzy"), ("Down.", "untranslated")]


def test_xliff_2(write):
    text = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="zh-CN" trgLang="en">
    <file><unit><notes><note>a note</note></notes>
      <segment state="final"><source>按<pc>开始</pc><ph/></source>
        <target>Press<cp hex="000C"/><pc>Start</pc></target></segment>
      <ignorable><source> </source></ignorable>
      <segment><source>关</source><target><sc/>Off<ec/></target></segment>
      <segment state="initial"><source>上</source><target>Up</target></segment>
      <segment><source>下</source></segment></unit>
    <unit translate="no"><segment><source>牌</source><target>Brand</target></segment></unit>
    </file></xliff>"""
    corpus = read(write("a.xlf", text))
    assert texts(corpus) == [("Press\fStart", "按开始"), ("Off", "关")]
    assert reasons(corpus) == [("Up", "fuzzy"), ("", "untranslated"), ("Brand", "not_translatable")]


@pytest.mark.parametrize("language", ["zh_CN", ""])
def test_po(write, language):
    entries = r"""
msgctxt "menu"
msgid ""
"Open the\n"
"file"
msgstr "打开文件"

#, fuzzy, c-format
#| msgid "old"
msgid "guess"
msgstr "猜"

msgid "todo"
msgstr ""

#~ msgid "gone"
#~ msgstr "没了"

msgid "%d file"
msgid_plural "%d files"
msgstr[0] "%d 个文件"
# the end
"""
    path = write("a.po", po([], language) + entries)
    corpus = read(path)
    pairs = [("Open the file", "打开文件"), ("%d file", "%d 个文件"), ("%d files", "%d 个文件")]
    assert texts(corpus) == pairs
    assert reasons(corpus) == [("guess", "fuzzy"), ("todo", "untranslated"), ("gone", "obsolete")]
    assert texts(read(path, langs=("zh", "en"))) == [pair[::-1] for pair in pairs]


def test_po_plurals_and_lines_in_a_long_catalogue(write):
    plural = '\nmsgid "file"\nmsgid_plural "files"\nmsgstr[0] "Datei"\nmsgstr[1] "Dateien"\n'
    pairs = [(f"on {i}", f"an {i}") for i in range(4000)]
    corpus = read(write("a.po", po(pairs, "de") + plural), langs=("en", "de"))
    assert texts(corpus) == [*pairs, ("file", "Datei"), ("files", "Dateien")]
    assert [pair.line for pair in corpus.pairs[:4001]] == list(range(4, 12005, 3))
