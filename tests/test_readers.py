"""Tables, aligned files and JSON Lines, as people save them. The samples are model-written."""

import argparse
import csv
import datetime
import gzip
import io
import json
import os
import random
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import openpyxl
import pytest

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.readers import (
    Reading,
    add_input_options,
    read_splits,
    reading_from,
    source,
    workbook,
)

PAIRS = [
    ('"Trip the relay, then wait', "“使继电器跳闸，然后等待"),
    ("Open ESP-IDF; it is ready.", "打开 ESP-IDF；已就绪。"),
    ('Use a 12" ruler', "使用 12 英寸的尺子"),
]
BACK = [pair[::-1] for pair in PAIRS]
EN, ZH = zip(*PAIRS, strict=True)
PROSE = {
    "en": [
        "The relay opens when the current is too high.",
        "Switch off the power before you open the cover.",
        "This motor runs quietly at a low speed.",
        "Check that every cable is firmly in place.",
    ],
    "de": [
        "Das Relais öffnet, wenn der Strom zu hoch ist.",
        "Schalten Sie den Strom ab, bevor Sie den Deckel öffnen.",
        "Dieser Motor läuft bei niedriger Drehzahl leise.",
        "Prüfen Sie, ob jedes Kabel fest sitzt.",
    ],
    "fr": [
        "Le relais s'ouvre lorsque le courant est trop élevé.",
        "Coupez l'alimentation avant d'ouvrir le couvercle de la machine.",
        "Ce moteur tourne sans bruit à faible vitesse.",
        "Vérifiez que chaque câble est bien en place.",
    ],
    "zh": [
        "电流过高时继电器断开。",
        "打开盖子前请切断电源。",
        "电机低速运行很安静。",
        "检查电缆是否牢固。",
    ],
    "ja": [
        "電流が高いとリレーが開きます。",
        "電源を切ってください。",
        "静かに回ります。",
        "確かめてください。",
    ],
}


def tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def as_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def xlsx(hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


def edited(book, old, new):
    with zipfile.ZipFile(io.BytesIO(book)) as before:
        members = {name: before.read(name) for name in before.namelist()}
    assert any(old in content for content in members.values())
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as after:
        for name, content in members.items():
            after.writestr(name, content.replace(old, new))
    return data.getvalue()


def tmx(*units, head='<?xml version="1.0" encoding="UTF-8"?>'):
    def variants(unit):
        return "".join(f'<tuv xml:lang="{k}"><seg>{v}</seg></tuv>' for k, v in unit.items())

    body = "".join(f"<tu>{variants(unit)}</tu>\n" for unit in units)
    return f'{head}\n<tmx version="1.4"><header srclang="*all*"/><body>\n{body}</body></tmx>\n'


def xliff(body, languages='source-language="EN-US" target-language="zh-Hans"'):
    return (
        '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2" xmlns:sdl="urn:sdl">'
        f'<file original="guide.docx" {languages}><body>\n{body}</body></file></xliff>\n'
    )


def unit(source, target, state=""):
    return f"<trans-unit><source>{source}</source><target {state}>{target}</target></trans-unit>\n"


def po(pairs, language="zh_CN"):
    def quoted(text):
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    entries = "".join(f"\nmsgid {quoted(a)}\nmsgstr {quoted(b)}\n" for a, b in pairs)
    return f'msgid ""\nmsgstr "Language: {language}\\n"\n{entries}'


def xml_text(text):
    return escape(text, {"\r": "&#13;"})


FORMATS = {
    "a.tsv": lambda pairs: tsv([("en", "zh"), *pairs]),
    "a.csv": lambda pairs: as_csv([("en", "zh"), *pairs], lineterminator="\n"),
    "a.jsonl": lambda pairs: jsonl({"en": a, "zh": b} for a, b in pairs),
    "hf.json": lambda pairs: jsonl({"id": 1, "translation": {"zh": b, "en": a}} for a, b in pairs),
    "a.tmx": lambda pairs: tmx(*({"EN-US": xml_text(a), "zh-Hans": xml_text(b)} for a, b in pairs)),
    "a.xlf": lambda pairs: xliff("".join(unit(*map(xml_text, pair)) for pair in pairs)),
    "a.po": po,
}
TABLE = tsv(PAIRS)


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(
            gzip.compress(data, 6) if name[-3:].lower() == ".gz" else data
        )
        return tmp_path / name

    return write


def read(*paths, langs=("en", "zh"), **options):
    return read_splits({"train": paths}, Reading(langs, **options))["train"]


def texts(corpus):
    return [pair[:2] for pair in corpus.pairs]


def reasons(corpus):
    return [(pair.source, reason) for pair, reason in corpus.skipped]


def refused(message):
    return pytest.raises(InputError, match=message)


def prose(*langs):
    return list(zip(*(PROSE[lang] for lang in langs), strict=True))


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
    contents += [gzip.compress(TABLE.encode()), "\n".join(EN).encode(), "\n".join(ZH).encode()]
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
        ("a.tsv", gzip.compress(TABLE.encode())[:-12], "broken gzip"),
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


# Sides and languages


def test_one_script_goes_by_names_then_position_and_says_so(write):
    table, langs, right = write("a.tsv", "relay\tRelais\n"), ("de", "en"), [("Relais", "relay")]
    guessed = read(table, langs=langs)
    assert texts(guessed) == [("relay", "Relais")]
    assert "--columns en,de" in guessed.notes[0]
    assert texts(read(table, langs=langs, columns=("en", "de"))) == right
    assert texts(read(write("a.en", "relay"), write("a.de", "Relais"), langs=langs)) == right
    unnamed = write("x", "relay"), write("y", "Relais")
    assert texts(read(*unnamed, langs=langs, columns=("en", "de"))) == right


@pytest.mark.parametrize(("other", "text"), [("ru", "реле"), ("ja", "これは"), ("zh", "继电器")])
def test_other_scripts_tell_the_columns_too(write, other, text):
    path = write("a.tsv", f"리레이\t{text}\n")
    assert texts(read(path, langs=(other, "ko"))) == [(text, "리레이")]


def test_an_unclear_split_follows_the_training_data(write):
    paths = {"valid": [write("v.tsv", "5 volts\t5 V\n")], "train": [write("t.tsv", TABLE)]}
    corpora = read_splits(paths, Reading(("zh", "en")))
    assert list(corpora) == ["train", "valid"]
    assert texts(corpora["valid"]) == [("5 V", "5 volts")]


def test_columns_for_one_table_do_not_spoil_the_others(write):
    paths = [write("bare.tsv", tsv(("7", *pair) for pair in BACK))]
    paths += [write(name, FORMATS[name](PAIRS)) for name in ("a.tsv", "a.jsonl")]
    assert texts(read(*paths, columns=("id", "zh", "en"))) == PAIRS * 3


def test_sides_that_contradict_what_is_said_of_them_are_refused_in_any_split(write):
    inputs = [[write(name, render(BACK))] for name, render in FORMATS.items()]
    inputs += [[write("b.en", "\n".join(ZH)), write("b.zh", "\n".join(EN))]]
    good = write("good.tsv", TABLE)
    for paths in inputs:
        with refused(r"line \d+: en and zh are swapped"):
            read_splits({"train": [good], "test": [good, *paths]}, Reading(("en", "zh")))
    with refused("swapped; give --columns en,zh"):
        read(good, columns=("zh", "en"))
    assert texts(read(inputs[0][0], columns=("zh", "en"))) == PAIRS


def test_a_file_that_changes_its_order_is_noticed(write):
    with refused("line 8: en and zh are swapped in many pairs"):
        read(write("a.tsv", FORMATS["a.tsv"](PAIRS * 2 + BACK * 2)))
    path = write("b.tsv", tsv(PAIRS * 4 + BACK[:1]))
    assert "line 13" in read_splits({"test": [path]}, Reading(("en", "zh")))["test"].notes[-1]


@pytest.mark.parametrize(
    ("written", "given", "message"),
    [
        ("de en", "en de", "en and de are swapped; give --columns de,en"),
        ("fr de", "de fr", "de and fr are swapped"),
        ("en fr", "en de", "looks like 'fr', not 'de': check --tgt"),
        ("fr zh", "en zh", "looks like 'fr', not 'en': check --src"),
        ("en ja", "en zh", "looks like 'ja', not 'zh'"),
        ("en zh", "en ja", "looks like 'zh', not 'ja'"),
        ("en zh", "en cn", "looks like 'zh', not 'cn': check --tgt"),
        ("en de", "en zh", "not in the script of 'zh'"),
        ("en de", "en ru", "looks like 'de', not 'ru'"),
    ],
)
def test_text_in_another_language_is_refused(write, written, given, message):
    langs = tuple(given.split())
    with refused(message):
        read(write("a.tsv", tsv(prose(*written.split()) * 2)), langs=langs, columns=langs)


@pytest.mark.parametrize(
    ("langs", "rows"),
    [
        (("de", "fr"), prose("de", "fr")),
        (("en", "xx"), prose("en", "fr")),
        (("en_a", "en_b"), list(zip(PROSE["en"], PROSE["en"][::-1], strict=True))),
        (("en", "de"), [("computer", "Computer"), ("chassis", "Chassis"), ("bureau", "Büro")] * 9),
        (("en", "ja"), [("relay", "継電器"), ("voltage", "電圧"), ("current", "電流")] * 9),
        (("en", "zh"), [("ESP32 S3", "ESP32-S3"), ("gpio_set()", "gpio_set（）")] * 9),
        (("en", "zh"), [("Call esp_wifi_start and then nvs_init", "esp_wifi_start 后 nvs_init")]),
        (("en", "zh"), [("on", "开"), ("off", "关"), ("这一行放错了位置", "这一行")]),
    ],
)
def test_doubtful_text_is_believed(write, langs, rows):
    assert texts(read(write("a.tsv", tsv([langs, *rows])), langs=langs)) == rows


# Documents


def test_documents_come_from_a_named_or_numbered_column(write):
    rows = [(*pair, name) for pair, name in zip(PAIRS, ("ch1", "ch1", "ch2"), strict=True)]
    bare = write("bare.tsv", tsv(rows))
    for corpus in (
        read(write("a.tsv", tsv([("en", "zh", "Doc ID"), *rows]))),
        read(write("b.csv", as_csv([("en", "zh", "Book"), *rows])), document_column="book"),
        read(
            write(
                "c.jsonl", jsonl({"doc": d, "translation": {"en": a, "zh": b}} for a, b, d in rows)
            )
        ),
        read(bare, document_column="3"),
        read(bare, columns=("en", "zh", "document")),
        read(bare, columns=("en", "zh", "book"), document_column="book"),
    ):
        assert [pair.document for pair in corpus.pairs] == ["ch1", "ch1", "ch2"]
        assert corpus.pairs[0].document is corpus.pairs[1].document
    assert {pair.document for pair in read(bare).pairs} == {""}
    for wrong in "2", "4", "book":
        with refused(f"--document-column {wrong} is not a column"):
            read(bare, document_column=wrong)
    paths = {"train": [bare], "test": [write("test.tsv", TABLE)]}
    assert texts(read_splits(paths, Reading(("en", "zh"), document_column="3"))["test"]) == PAIRS


def test_documents_of_formats_without_columns(write):
    paths = [write(name, FORMATS[name](PAIRS[:1])) for name in ("a.po", "a.tmx", "a.xlf")]
    tagged = FORMATS["a.tmx"](PAIRS[:1]).replace("<tu>", '<tu><prop type="x-Book">ch1</prop>')
    paths += [write("b.tmx", tagged), write("a.en", EN[0]), write("a.zh", ZH[0])]
    documents = [pair.document for pair in read(*paths, document_column="book").pairs]
    assert documents == [str(paths[0]), str(paths[1]), "guide.docx", "ch1", str(paths[4])]
    assert {pair.document for pair in read(*paths).pairs} == {""}


@pytest.mark.parametrize(
    "flags", ["--columns en,fr", "--encoding klingon", "--encoding hex", "--document-column 0"]
)
def test_wrong_options_are_refused(flags):
    add_input_options(parser := argparse.ArgumentParser())
    with refused(flags.split()[0]):
        reading_from(parser.parse_args(flags.split(), argparse.Namespace(src="en", tgt="zh")))


# Each format's own cases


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


# Limits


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
