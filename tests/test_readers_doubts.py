"""Files that are easy to misread without a word."""

import json
import random

import pytest
from corpus_files import texts

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.readers import Reading, read_splits

_RNG = random.Random(0)
SIZES = [_RNG.randint(1, 9) for _ in range(60)]
ROWS = [
    (f"It’s relay {n}{' and its coil' * size}.", f"这是继电器 {n}{'及其线圈' * size}。")
    for n, size in enumerate(SIZES)
]


@pytest.fixture
def read(tmp_path):
    """Files by name, with a dot written as __, as the test split or as training data."""

    def read(split="train", columns=(), encoding=None, **files):
        paths = [tmp_path / name.replace("__", ".") for name in files]
        for path, content in zip(paths, files.values(), strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_splits({split: paths}, Reading(("en", "zh"), columns, encoding))[split]

    return read


def table(rows, separator="\t"):
    return "".join(f"{separator.join(row)}\n" for row in rows)


def side(index, rows=ROWS):
    return table([row[index]] for row in rows)


def test_a_blank_last_line_does_not_hide_a_missing_one(read):
    with pytest.raises(InputError, match=r"has 60 lines but .* has 59, without blank"):
        read(a__en=side(0), a__zh=side(1, ROWS[:9] + ROWS[10:]) + "\n")
    assert texts(read(a__en=side(0), a__zh=side(1, ROWS[:-1]) + "\n"))[:-1] == ROWS[:-1]


@pytest.mark.parametrize("every", [1, 2, 10])
def test_unquoted_commas_never_cut_a_sentence(read, every):
    rows = [
        (zh, en.replace(" and", ", and", n % 3) if n % every == 0 else en)
        for n, (en, zh) in enumerate(ROWS)
    ]
    text = table([("zh", "en"), *rows], ",")
    corpus = read(a__csv=text)
    assert texts(corpus) == [(en, zh) for zh, en in rows if "," not in en]
    assert len(corpus.pairs) + len(corpus.skipped) == 60
    with pytest.raises(InputError, match="quote it"):
        read("test", a__csv=text)


def test_a_tab_is_seen_where_it_fills_a_column_that_is_mostly_empty(read):
    text = table(
        [("en", "zh", "note"), *ROWS, ("USB", "USB", "不译"), ("Name", "value", "名称和值")]
    )
    assert texts(read(a__tsv=text)) == [*ROWS, ("USB", "USB")]
    with pytest.raises(InputError, match="line 63"):
        read("test", a__tsv=text)


@pytest.mark.parametrize(
    "row",
    [
        lambda n, en, zh: ("电气", en, zh),
        lambda n, en, zh: (en, "名词动词"[n % 2 * 2 :][:2], zh),
        lambda n, en, zh: ("User manual", zh, en),
        lambda n, en, zh: (f"menu.{'item' * (n + 1)}", zh, en),
    ],
)
def test_a_column_of_labels_is_not_taken_for_a_side(read, row):
    with pytest.raises(InputError, match="--columns"):
        read(a__tsv=table(row(n, *pair) for n, pair in enumerate(ROWS)))


def test_keys_about_a_pair_are_not_its_sides(read):
    def records(make):
        return "".join(f"{json.dumps(make(en, zh))}\n" for en, zh in ROWS)

    with pytest.raises(InputError, match="nearly always the same, such as 'wiki'"):
        read(a__jsonl=records(lambda en, zh: {"text": en, "translation": zh, "source": "wiki"}))
    alpaca = records(lambda en, zh: {"instruction": "翻译成中文", "input": en, "output": zh})
    assert texts(read(a__jsonl=alpaca)) == ROWS
    links = [("en_url", "zh_url", "source", "target"), *(("a/en", "a/zh", *row) for row in ROWS)]
    assert texts(read(a__tsv=table(links))) == ROWS


@pytest.mark.parametrize(
    "header",
    [
        *("英文原文/中文译文", "英文/中文翻译", "英文句子/中文句子", "英文 English/中文 Chinese"),
        *(
            "英文：/中文：",
            "Source (EN)/Target (ZH)",
            "source_en/target_zh",
            "SourceText/TargetText",
        ),
        *("English/Mandarin", "input/output", "source/reference"),
    ],
)
def test_headers(read, header):
    text = "\ufeff" + table([header.split("/"), *ROWS[:3]])
    assert texts(read("test", a__tsv=text * 2)) == ROWS[:3] * 2


def test_a_pair_about_languages_is_not_a_header(read):
    rows = [("Chinese.", "英语。"), ("English translation", "英文翻译"), ("input", "输入"), *ROWS]
    assert texts(read(a__tsv=table(rows))) == rows


def test_english_from_windows_is_not_read_as_chinese(read):
    files = {"a__en": side(0).encode("cp1252"), "a__zh": side(1)}
    with pytest.raises(InputError, match=r"a\.en, line 1: .*--encoding"):
        read(**files)
    assert texts(read(encoding="cp1252", **files)) == ROWS
    assert texts(read(a__en=side(0).encode("gb18030"), a__zh=side(1).encode("gb18030"))) == ROWS


def test_swapped_pairs_in_a_test_set_are_refused(read):
    with pytest.raises(InputError, match="line 61: en and zh are swapped"):
        read("test", a__tsv=table(ROWS + [row[::-1] for row in ROWS[:5]]))


def test_the_advice_for_swapped_columns_works(read):
    text = table((str(n), zh, en) for n, (en, zh) in enumerate(ROWS))
    with pytest.raises(InputError, match=r"give --columns _,zh,en$"):
        read(columns=("id", "en", "zh"), a__tsv=text)
    assert texts(read(columns=("_", "zh", "en"), a__tsv=text)) == ROWS


def test_a_test_record_with_no_translation_keeps_its_place(read):
    text = '{"en": "on", "zh": "开"}\n{"en": "off", "zh": null}\n'
    assert texts(read("test", a__jsonl=text)) == [("on", "开"), ("off", "")]


def test_sides_named_after_an_underscore_find_each_other(read):
    halves = {"a": ROWS[:30], "b": ROWS[30:]}
    files = {
        f"{name}_{lang}__txt": side(index, rows)
        for index, lang in enumerate(("en", "zh"))
        for name, rows in halves.items()
    }
    assert texts(read(**files)) == ROWS


def test_semicolons_under_any_name_and_lines_that_all_end_in_cr(read):
    assert texts(read(a__tsv=table(ROWS, ";"))) == texts(read(a__txt=table(ROWS, ";"))) == ROWS
    assert texts(read(a__tsv=table(ROWS).replace("\n", "\r") + "\n")) == ROWS
    assert texts(read(a__tsv="on\rnow\t开\r\n")) == [("on\rnow", "开")]
    assert texts(read(a__en=side(0).replace("\n", "\r"), a__zh=side(1))) == ROWS
