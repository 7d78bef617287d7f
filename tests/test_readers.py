"""Files as people save them, several at once, and never misaligned."""

import csv
import gzip
import os
import random
from pathlib import Path

import pytest
from corpus_files import (
    BACK,
    EN,
    FORMATS,
    PAIRS,
    TABLE,
    ZH,
    as_csv,
    po,
    prose,
    read,
    reasons,
    refused,
    texts,
    tmx,
    tsv,
    unit,
    xliff,
    xlsx,
)

from fairseq_memfusion.text.readers import (
    Reading,
    read_splits,
    source,
)

# As users save them

SAVED = {
    "clean": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
    "blank lines at the end": lambda text: (text + "\n \n").encode(),
    **{name: lambda t, name=name: t.encode(name) for name in ("gb18030", "utf-16", "utf-16-be")},
    "utf-16-le": lambda text: text.replace("\n", "\r\n").encode("utf-16-le"),
}


@pytest.mark.parametrize("saved", SAVED)
def test_every_text_format_gives_the_same_pairs_however_it_is_saved(write, saved):
    for name, render in FORMATS.items():
        path = write(name, SAVED[saved](render(PAIRS)))
        assert texts(read(path)) == PAIRS, name
        assert texts(read(path, langs=("zh_CN", "EN"))) == BACK, name
    chinese = write("a.zh", SAVED[saved]("\n".join(ZH) + "\n"))
    assert texts(read(write("a.en", "\n".join(EN)), chinese)) == PAIRS


LAYOUTS = {
    "bare": PAIRS,
    "bare, other order": BACK,
    "extra column": [(*pair, "page 7") for pair in PAIRS],
    "blank rows": [(), PAIRS[0], ("", ""), (" ",), *PAIRS[1:]],
    "empty first column": [("", *pair) for pair in PAIRS],
    "codes": [("EN-US", "zh-Hans"), *PAIRS],
    "names, other order": [("CHINESE (Simplified)", " english "), *BACK],
    "Chinese names": [("英文", "简体中文"), *PAIRS],
    "roles": [("Source text", "Target text"), *PAIRS],
    "roles, other order": [("原文", "译文"), *BACK],
    "language and role": [("English", "Translation"), *PAIRS],
    "title": [("Manual", ""), ("edition 2",), (), ("en", "zh"), *PAIRS],
    "title of two cells": [("Exported:", "May, 2024"), ("en", "zh"), *PAIRS],
    "other columns": [("id", "text_zh", "fr", "text_en"), *(("7", b, "x", a) for a, b in PAIRS)],
    "joined files": [("en", "zh"), PAIRS[0], ("en", "zh"), *PAIRS[1:]],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_kind_of_table_gives_the_same_pairs_however_it_is_laid_out(write, layout):
    rows = LAYOUTS[layout]
    for path in (
        write("a.tsv", tsv(rows)),
        write("comma.csv", as_csv(rows)),
        write("semicolon.csv", as_csv(rows, delimiter=";")),
        write("tab.csv", as_csv(rows, delimiter="\t")),
        write("sep.csv", "sep=;\n" + as_csv(rows, delimiter=";", quoting=csv.QUOTE_ALL)),
        write("a.xlsx", xlsx(Sheet=rows)),
    ):
        assert texts(read(path)) == PAIRS, path.name
        assert texts(read(path, langs=("zh_Hans", "en"))) == BACK, path.name


def test_a_term_that_is_a_language_name_is_not_a_header(write):
    terms = [("English", "英语"), ("source", "源"), ("document", "文档")]
    assert texts(read(write("a.tsv", tsv(terms)))) == terms


def test_csv_with_spaces_after_its_commas(write):
    path = write("a.csv", 'en, zh\nrelay, 继电器\n"on, off", "开, 关"\n')
    assert texts(read(path)) == [("relay", "继电器"), ("on, off", "开, 关")]


@pytest.mark.parametrize("text", ['"relay"\t"继电器"\n', 'on\t开\n"say ""go"""\t说走\n'])
def test_quotes_in_tsv_are_text_but_quoting_gets_a_warning(write, text):
    corpus = read(write("a.tsv", text))
    assert tsv(texts(corpus)) == text
    assert "save it without quoting" in corpus.notes[-1]


def test_encodings_are_named_and_never_guessed_wildly(write):
    german = write("de.tsv", tsv(prose("en", "de")).encode("cp1252"))
    with refused("line 1: not UTF-8 text.*--encoding"):
        read(german, langs=("en", "de"))
    other = write("utf8.tsv", tsv(prose("en", "de") * 2))
    assert (
        texts(read(german, other, langs=("en", "de"), encoding="cp1252")) == prose("en", "de") * 3
    )
    with refused("line 2: not UTF-8"):
        read(write("bad.tsv", TABLE.encode().replace(b"Open", b"Op\xe9n")))
    short = read(write("short.tsv", "relay\t继电器".encode("gb18030")))
    assert texts(short) == [("relay", "继电器")]
    assert 'gb18030, as in "继电器"' in short.notes[0]
    assert texts(read(write("be.tsv", TABLE.encode("utf-16-be")), encoding="UTF-16")) == PAIRS
    both = write("both.tsv", "Unicom\t联通".encode("gb18030"))
    assert texts(read(both, encoding="gb18030")) == [("Unicom", "联通")]


def test_an_encoding_shows_even_after_much_ascii(write):
    pairs = [("GPIO", "GPIO")] * 8000 + PAIRS
    assert texts(read(write("a.tsv", FORMATS["a.tsv"](pairs).encode("gb18030")))) == pairs


# Several inputs


def test_inputs_of_every_format_follow_each_other(write, tmp_path):
    paths = [write(name.upper() + ".GZ", render(PAIRS)) for name, render in FORMATS.items()]
    paths += [write("c.zh", "\n".join(ZH)), write("c.en.gz", "\n".join(EN)), tmp_path / "c"]
    paths += [write("d.xlsx", xlsx(Sheet=PAIRS)), write("e.txt", TABLE), write("f.txt", tsv(BACK))]
    corpus = read(*paths)
    assert texts(corpus) == PAIRS * 12
    assert [pair.line for pair in corpus.pairs[:3]] == [2, 3, 4]
    assert corpus.pairs[21].file == str(tmp_path / "c.en.gz")


def test_aligned_files_find_their_partners(write):
    en = [write(f"{i}.en", EN[i]) for i in range(3)]
    zh = [write(f"{i}.zh", ZH[i]) for i in range(3)]
    assert texts(read(*en, *zh)) == PAIRS
    for names in ("x", "y"), ("b.src", "b.tgt"):
        paths = write(names[0], "\n".join(EN)), write(names[1], "\n".join(ZH))
        assert texts(read(*paths, langs=("zh", "en"))) == BACK


def test_two_tables_are_not_aligned_files(write):
    assert texts(read(write("a.txt", TABLE), write("b.txt", TABLE))) == PAIRS * 2


def test_pipes_are_read_by_their_content():
    contents = [FORMATS[name](PAIRS).encode() for name in ("a.tmx", "a.xlf", "a.po", "hf.json")]
    contents += [
        gzip.compress(TABLE.encode(), mtime=0),
        "\n".join(EN).encode(),
        "\n".join(ZH).encode(),
    ]
    pipes = [os.pipe() for _ in contents]
    for (_, end), content in zip(pipes, contents, strict=True):
        os.write(end, content)
        os.close(end)
    try:
        assert texts(read(*(Path(f"/dev/fd/{end}") for end, _ in pipes))) == PAIRS * 6
    finally:
        for end, _ in pipes:
            os.close(end)


# Alignment


@pytest.mark.parametrize("seed", range(5))
def test_no_character_but_a_line_feed_starts_a_record(write, monkeypatch, seed):
    monkeypatch.setattr(source, "BLOCK", 101)  # so that characters and CRLFs straddle blocks
    rng = random.Random(seed)
    legal = "\r\u2028\u2029\x85\ufeff\"',;|\\#<&> 😀é"

    def sample(odd):
        def noise():
            return "".join(rng.choices(odd, k=rng.randrange(5)))

        return [(f"relay{noise()}{i}", f"继电器{noise()}{i}") for i in range(60)]

    for name, render in FORMATS.items():
        pairs = sample(legal if name in ("a.tmx", "a.xlf") else legal + "\f\0\v\x1c")
        if name == "a.csv":  # before Python 3.11, csv cannot write NUL
            text = "".join('"' + '","'.join(s.replace('"', '""') for s in p) + '"\n' for p in pairs)
        else:
            text = render(pairs)
        data = SAVED[rng.choice(["clean", "CRLF", "utf-16", "no final newline"])](text)
        assert texts(read(write(name, data))) == pairs, name
    pairs = sample(legal + "\f\0\v\x1c\t")
    paths = [write(f"a.{k}", "\r\n".join(p[i] for p in pairs)) for i, k in enumerate(("en", "zh"))]
    assert texts(read(*paths)) == pairs


def test_a_line_break_in_a_cell_is_a_space(write):
    broken = [("Trip, then\nwait", "跳闸\r\n等待"), PAIRS[1]]
    paths = [write(name, FORMATS[name](broken)) for name in ("a.csv", "a.jsonl", "a.tmx", "a.xlf")]
    for path in (
        *paths,
        write("a.xlsx", xlsx(Sheet=[(broken[0][0], "跳闸_x000D_\n等待"), PAIRS[1]])),
    ):
        assert texts(read(path)) == [("Trip, then wait", "跳闸 等待"), PAIRS[1]], path.name
    assert [pair.line for pair in read(paths[0]).pairs] == [2, 5]


def test_csv_keeps_a_lone_cr_and_nul_outside_quotes(write):
    assert texts(read(write("a.csv", "on\roff,开\0关\n"))) == [("on\roff", "开\0关")]


def test_blank_lines_hold_their_place_in_aligned_files(write):
    corpus = read(write("a.en", "on\n\n\noff\n\n"), write("a.zh", "开\n\n空\n关\n\n\n"))
    assert texts(corpus) == [("on", "开"), ("", ""), ("", "空"), ("off", "关")]


def test_files_of_unequal_length_are_refused_with_both_counts(write):
    with refused(r"a.en has 1,200 lines but .*a.zh has 1,199"):
        read(write("a.en", "on\n" * 1200), write("a.zh", "开\n" * 1199))


@pytest.mark.parametrize(
    ("langs", "rows"),
    [(("en", "zh"), PAIRS), (("zh", "en"), BACK), (("en", "de"), prose("en", "de"))],
)
def test_a_tab_inside_a_sentence_never_gives_a_wrong_pair(write, langs, rows):
    path = write("a.tsv", tsv([*rows, (rows[0][0], *rows[1])]))
    corpus = read(path, langs=langs)
    assert (texts(corpus), reasons(corpus)) == (rows, [(rows[0][0], "shifted_columns")])
    assert f"first on line {len(rows) + 1}" in corpus.notes[-1]
    with refused(f"line {len(rows) + 1}: more than the usual 2 columns.*--columns"):
        read_splits({"train": [path], "test": [path]}, Reading(langs))
    assert not read(path, langs=langs, columns=(*langs, "note")).skipped


def test_a_column_that_only_some_rows_have_is_not_a_shift(write):
    assert texts(read(write("a.tsv", tsv([*PAIRS, (*PAIRS[0], "checked")])))) == [*PAIRS, PAIRS[0]]
    rows = prose("en", "de") * 2 + [(*row, "checked") for row in prose("en", "de")]
    assert texts(read(write("b.tsv", tsv(rows)), langs=("en", "de"))) == prose("en", "de") * 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", TABLE + "relay,继电器\n", "line 4: no tab"),
        ("a.tsv", "1\t继电器\trelay\n", "--columns id,zh,en"),
        ("a.tsv", "1\trelay\t继电器\n", "--columns id,zh,en"),
        ("a.tsv", tsv((f"s{i}", *pair) for i, pair in enumerate(BACK)), "--columns id,zh,en"),
        ("a.tsv", "zh\tdoc\n继电器\tmanual\n", "line 1: it names zh, not en and zh"),
        ("a.tsv", "en\tzh-CN\tzh-TW\nrelay\t继电器\t繼電器\n", "once each.*--columns"),
        ("a.tsv", "en\tzh\n\n", "no sentence pairs"),
        ("a.csv", 'on,开\n"off,关\nup,上\n', 'line 2: a stray "'),
        ("a.csv", 'on,开\n"off,关\nsay "go",走\n', 'line 2: a stray "'),
        ("a.csv", 'on,开\n"off,关\nup,上\n12",英寸\n', 'line 2: a stray "'),
        ("a.jsonl", '{"en": "on", "zh": "开"}\n{"en": "of', "line 2: not a whole JSON object"),
        ("a.jsonl", '{"en": "on", "zh": ["开"]}', 'line 1: "zh" is not valid text'),
        ("a.jsonl", '{"en": "\\ud800", "zh": "开"}', 'line 1: "en" is not valid text'),
        ("a.jsonl", '{"en": "on", "fr": "marche"}', "it names en, fr"),
        ("a.jsonl", "[" * 100_000, "line 1: not a whole JSON object"),
        ("a.xlsx", TABLE, "not a readable workbook"),
        ("a.xls", TABLE, "files are not read"),
        ("a.tsv", gzip.compress(TABLE.encode(), mtime=0)[:-12], "broken gzip"),
        ("a.tmx", tmx({"en": "R & D", "zh": "研发"}), "line 3: broken XML"),
        ("a.tmx", FORMATS["a.tmx"](PAIRS)[:-20], "broken XML"),
        ("a.tmx", tmx({"EN-US": "on", "FR-FR": "marche"}), "languages are EN-US, FR-FR, not en"),
        ("a.tmx", tmx({"en": "on", "zh-CN": "开", "zh-TW": "開"}), "zh-cn or zh-tw.*--tgt"),
        ("a.xlf", xliff(unit("on", "an"), 'source-language="en" target-language="de"'), "de, en"),
        ("a.po", po([("on", "an")], "de"), "its language is de"),
        ("a.po", po(PAIRS)[:-3], "line 11: not valid PO"),
        ("a.po", po(PAIRS) + "text\n", "line 12: not valid PO"),
        ("a.po", po([("on", "")]), "no sentence pairs in it; 1 untranslated"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_unclear_and_broken_files_are_refused(write, name, content, message):
    with refused(message):
        read(write(name, content))


def test_paths_that_are_not_inputs_are_refused(write, tmp_path):
    path = write("a.txt", "relay\n")
    for paths, message in ([tmp_path / "absent"], "no such file"), ([path, path], "given twice"):
        with refused(message):
            read(*paths)


def test_rows_between_stray_quotes_get_a_warning_where_scripts_cannot_tell(write):
    corpus = read(write("a.csv", 'on,an\n"off,aus\n12",Zoll\n'), langs=("en", "de"))
    assert any("2 lines from line 2 look like rows" in note for note in corpus.notes)
