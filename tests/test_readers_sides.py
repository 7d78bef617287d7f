"""Which side is which, in what language, and from what document."""

import argparse

import pytest
from corpus_files import (
    BACK,
    EN,
    FORMATS,
    PAIRS,
    PROSE,
    TABLE,
    ZH,
    as_csv,
    jsonl,
    prose,
    read,
    refused,
    texts,
    tsv,
)

from fairseq_memfusion.text.readers import (
    Reading,
    add_input_options,
    read_splits,
    reading_from,
)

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
