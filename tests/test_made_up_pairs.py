"""Made-up pairs and weights, from the input files to what training reads."""

import json
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest
from openpyxl import Workbook
from tables import TRAIN, raw_pairs, write_table

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.runs.data import DataFolder
from fairseq_memfusion.text import annotate, folder
from fairseq_memfusion.text.alignment import Word
from fairseq_memfusion.text.analysis import Analysis
from fairseq_memfusion.text.lines import read_lines
from fairseq_memfusion.text.pairs import MADE_UP
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.readers import Reading, read_splits
from fairseq_memfusion.text.readers.terms import read_terms

SPLITS = "train", "valid", "test"
REAL = TRAIN[:100]
MADE = [(f"The solenoid S{n} is hot.", f"螺线管 S{n} 很烫。") for n in range(30)]
WEIGHED = [(*pair, n / 8) for n, pair in enumerate(MADE)]


def write_pairs(name, rows):
    records = (dict(zip(("en", "zh", "weight"), row, strict=False)) for row in rows)
    Path(name).write_text("".join(json.dumps(dict(reversed(r.items()))) + "\n" for r in records))
    return Path(name)


def write_rows(name, rows):
    if name.endswith(".xlsx"):
        book = Workbook()
        for row in rows:
            book.active.append(row)
        book.save(name)
    else:
        separator = ";" if name.endswith(".csv") else "\t"
        Path(name).write_text("".join(separator.join(map(str, r)) + "\n" for r in rows), "utf-8")
    return Path(name)


def weights(path, split=MADE_UP, **options):
    corpus = read_splits({split: [path]}, Reading(("en", "zh"), **options))[split]
    return [pair.weight for pair in corpus.pairs]


def report(data):
    return json.loads((data / "report.json").read_text())


def stored(data):
    """Each training pair, with its weight and whether it is made up."""
    pairs, found = raw_pairs(data, "train"), DataFolder(data)
    columns = found.weights(len(pairs)).tolist(), found.made_up(len(pairs)).tolist()
    return [(*pair, *rest) for pair, *rest in zip(pairs, *columns, strict=True)]


def reasons(data):
    entries = map(json.loads, read_lines(data / "dropped.jsonl"))
    return {(entry["file"], entry["line"]): entry["reason"] for entry in entries}


@pytest.fixture(autouse=True)
def begin(begin):
    """Tokenised, since loading jieba takes longer than all of these tests."""
    write_table(Path("train.tsv"), REAL)
    write_pairs("made.jsonl", WEIGHED)
    return lambda flags="", tgt="zh": begin(f"--tokenized {flags}", tgt)


@pytest.mark.parametrize("name", ["a.tsv", "a.csv", "a.xlsx", "a.jsonl"])
def test_weights_are_read_in_made_up_files_and_where_asked_for(name):
    rows = [
        (*pair, w) for pair, w in zip(MADE, (0.63, "", 0, "２．０e1", "0,5", "25%"), strict=False)
    ]
    rows.append(MADE[-1])
    if name == "a.jsonl":
        path = write_pairs(name, rows)
    else:
        path = write_rows(name, [("en", "zh", "Weight"), *rows])
    expected = [0.63, 1, 0, 20, 0.5, 0.25, 1]
    assert weights(path) == weights(path, "train", weight_column="weight") == expected
    assert weights(path, "train") == [1] * 7


def test_a_column_is_named_by_number_or_through_columns():
    """Few rows have a weight, and those must not pass for rows with a stray separator."""
    path = write_rows("a.csv", [(*MADE[0], 3), *MADE[1:]])
    expected, columns = [3] + [1] * 29, ("en", "zh", "weight")
    assert weights(path, "train", weight_column="3") == weights(path, columns=columns) == expected
    assert weights(path, "train", columns=columns, weight_column="weight") == expected
    assert weights(path, "train", columns=columns) == [1] * 30
    for wrong in "2", "4", "score":
        with pytest.raises(InputError, match=f"--weight-column {wrong}: no training table"):
            weights(path, "train", weight_column=wrong)


@pytest.mark.parametrize(
    "value", ["3 kg", -1, float("nan"), float("inf"), "1e999", True, [1], "1_0", "1,250", "#DIV/0!"]
)
def test_a_bad_weight_is_refused_with_its_place(value):
    rows = [WEIGHED[0], WEIGHED[1], (*MADE[2], value)]
    table = "a.xlsx" if value == "#DIV/0!" else "a.tsv"
    for path in (
        write_pairs("a.jsonl", rows),
        write_rows(table, [("en", "zh", "weight"), *rows[1:]]),
    ):
        with pytest.raises(InputError, match=f"^{path}, line 3: the weight"):
            weights(path)


def test_a_corpus_with_its_own_weight_column_is_prepared_as_without(begin):
    plain = begin()
    rows = [("en", "zh", "weight"), *((*pair, "3 kg") for pair in REAL)]
    path = write_rows("train.tsv", rows)
    data = begin()
    assert report(data) == report(plain) and not (data / "raw/train.weight").exists()
    assert DataFolder(data).weights(96) is None
    assert DataFolder(data).made_up(96).tolist() == [False] * 96
    assert len(read_terms(path, ("en", "zh"))) == 100
    paths = {"train": [Path("made.jsonl")], "valid": [path]}
    valid = read_splits(paths, Reading(("en", "zh"), weight_column="weight"))["valid"]
    assert {pair.weight for pair in valid.pairs} == {1}


def test_weights_stay_with_their_pairs(begin):
    rows = [(*pair, n) for n, pair in enumerate(REAL)]
    write_rows("train.tsv", [("en", "zh", "trust"), ("", "空", 7), *rows, (*REAL[5], 9)])
    data = begin("--weight-column trust --made-up made.jsonl")
    held = raw_pairs(data, "valid") + raw_pairs(data, "test")
    real = [(*row, False) for row in rows if row[:2] not in held]
    assert stored(data) == real + [(*row, True) for row in WEIGHED]
    write_rows("train.tsv", [(*pair, 0) for pair in REAL])
    with pytest.raises(InputError, match="every training pair has the weight 0"):
        begin("--weight-column 3")


@pytest.mark.parametrize("is_given", [False, True])
def test_made_up_pairs_are_cleaned_and_change_nothing_for_real_ones(begin, capsys, is_given):
    write_table(Path("held.tsv"), [("The fuse blows.", "保险丝熔断。")])
    flags = "--valid held.tsv --test held.tsv" * is_given
    plain = begin(flags)
    valid, test, real = (raw_pairs(plain, split) for split in ("valid", "test", "train"))
    bad = {
        ("", "空"): "empty_side",
        ("GPIO 4", "gpio 4"): "copy",
        (real[0][0] + " ", real[0][1]): "duplicate",
        MADE[0]: "duplicate",
        MADE[1][::-1]: "swapped",
        (valid[0][0].upper(), "别的译文。"): "in_held_out",
        ("Another source.", test[0][1]): "in_held_out",
        ("word " * 251, "长 " * 251): "too_long",
    }
    # They outnumber the real pairs, so a median of all would side with them.
    bad |= {(f"{n} " + "the relay " * 20, f"跳闸 {n}"): "length_ratio" for n in range(200)}
    good = [*MADE, (real[0][0], "继电器跳闸了。")]
    write_pairs("made.jsonl", [*good, *bad])
    data = begin(f"{flags} --made-up made.jsonl")

    assert (raw_pairs(data, "valid"), raw_pairs(data, "test")) == (valid, test)
    assert stored(data) == [(*p, 1, False) for p in real] + [(*p, 1, True) for p in good]
    assert reasons(data) == {("made.jsonl", n): why for n, why in enumerate(bad.values(), 32)}
    train = report(data)["splits"]["train"]
    made_up = train["made_up"]
    assert (made_up["read"], made_up["kept"], made_up["dropped"]) == (239, 31, train["dropped"])
    assert (train["read"], train["kept"]) == (339, len(real) + 31)
    assert "239 read, 208 dropped (1 empty side, " in capsys.readouterr().out


def test_made_up_text_adds_symbols_but_no_merges(begin):
    plain, data = begin(), begin("--made-up made.jsonl")
    old, new = TextPipeline.load(plain), TextPipeline.load(data)
    assert new.codes == old.codes
    assert "螺" in new.dictionaries["zh"] and "螺" not in old.dictionaries["zh"]
    for side, lang in enumerate(("en", "zh")):
        expected = [new.encode(pair[side], lang) for pair in raw_pairs(data, "train")]
        assert list(read_lines(data.parent / f"train.{lang}")) == expected


def test_made_up_pairs_have_no_document(begin):
    write_rows("train.tsv", [("en", "zh", "page"), *((*p, p[0][7:9]) for p in REAL)])
    write_rows("a.tsv", [("en", "zh", "page"), *((*pair, "p") for pair in MADE[:10])])
    for side, lang in enumerate(("en", "zh")):
        write_rows(f"b.{lang}", [pair[side : side + 1] for pair in MADE[10:20]])
    data = begin("--document-column page --made-up a.tsv b made.jsonl")
    assert [bool(line) for line in read_lines(data / "raw/train.doc")] == [True] * 96 + [False] * 30


def test_a_weak_models_output_is_taken_but_swapped_sides_are_not(begin, capsys):
    write_pairs("made.jsonl", [(source, "the the the the") for source, _ in MADE])
    assert stored(begin("--made-up made.jsonl"))[-1] == (MADE[-1][0], "the the the the", 1, True)
    assert "made-up: warning: the text is not in the script of 'zh'" in capsys.readouterr().out
    write_pairs("made.jsonl", [pair[::-1] for pair in MADE])
    with pytest.raises(InputError, match="are swapped"):
        begin("--made-up made.jsonl")


def test_useless_files_are_named(begin, capsys):
    write_pairs("blank.jsonl", [("", target) for _, target in MADE])
    Path("empty.jsonl").touch()
    for flags, message in {
        "blank.jsonl": r"blank.jsonl: every made-up pair is dropped \(30 empty_side\)",
        "made.jsonl empty.jsonl": "empty.jsonl: no sentence pairs",
        "gone.jsonl": "gone.jsonl: no such file",
        "made.jsonl --conllu a.conllu": "--made-up adds pairs that --conllu does not have",
    }.items():
        with pytest.raises(InputError, match=message):
            begin(f"--made-up {flags}")
    begin("--made-up blank.jsonl made.jsonl")
    assert "warning: blank.jsonl: every made-up pair is dropped" in capsys.readouterr().out


def test_rounds_of_parents_in_both_directions_mix_only_real_pairs(begin):
    write_rows("train.tsv", [(*pair, 2) for pair in REAL])
    parent = begin("--weight-column 3 --made-up made.jsonl")
    real = [row for row in stored(parent) if not row[3]]
    write_table(Path("held.tsv"), [("The fuse blows.", "保险丝熔断。")])
    for n, (langs, word) in enumerate([(("zh", "en"), "泵"), (("en", "zh"), "阀")]):
        own, made = (f"Pump {n} runs.", f"水{word} {n} 运行。"), ("It is new.", f"{word}是崭新的。")
        write_table(Path("train.tsv"), [own])
        write_pairs("made.jsonl", [(*made, 0.5)])
        flags = f"--src {langs[0]} --valid held.tsv --test held.tsv --made-up made.jsonl"
        data = begin(f"{flags} --parent {parent} --bpe-merges 0 --mix-parent 500", tgt=langs[1])
        rows = [(*row[:2][:: 1 if n else -1], *row[2:]) for row in stored(data)]
        real.insert(0, (*own, 1, False))
        assert rows == [*real, (*made, 0.5, True)]
        old, new = TextPipeline.load(parent), TextPipeline.load(data)
        symbols = list(old.dictionaries["zh"])
        assert new.codes == old.codes and list(new.dictionaries["zh"])[: len(symbols)] == symbols
        assert "崭" in new.dictionaries["zh"]
        parent = data


def test_made_up_pairs_are_tagged(begin, monkeypatch):
    def analyse(lines):
        return ([Word(0, 3, "X", line[:3], None)] for line in lines)

    tagger = SimpleNamespace(name="a", version="1", lang="en", has_heads=False, analyse=analyse)
    monkeypatch.setattr(annotate, "load_tagger", lambda *_: tagger)
    analysis = Analysis.load(begin("--tagger a --made-up made.jsonl"))
    assert len(analysis.split("train")) == 96 + 30 and analysis.tags[-2:] == ["Rel", "The"]


def test_a_folder_is_up_to_date_only_for_the_same_pairs_and_weights(begin, capsys):
    data = begin("--made-up made.jsonl").rename("out")
    for split, lang, kind in product(SPLITS, ("en", "zh"), ("bin", "idx")):
        (data / f"{split}.en-zh.{lang}.{kind}").touch()
    begin("--made-up made.jsonl")
    assert "is up to date" in capsys.readouterr().out
    folder.DATA.require_writable(data, True)
    write_pairs("other.jsonl", [*WEIGHED[:-1], (*MADE[-1], 9)])
    for flags in "", "--made-up other.jsonl", "--train made.jsonl --weight-column weight":
        with pytest.raises(InputError, match="holds other data"):
            begin(flags)
    (data / "raw/train.weight").unlink()
    with pytest.raises(InputError, match="or is damaged"):
        begin("--made-up made.jsonl")


def test_damage_never_turns_made_up_pairs_into_real_ones(begin):
    data = begin("--made-up made.jsonl")
    path, before = data / "raw/train.weight", stored(data)
    whole = path.read_text()
    for text, message in {
        whole + "1.0 made-up\n": "127 lines for 126 pairs",
        whole.replace("1.0", "nan", 1): "line 1: damaged",
        whole[:-10]: "line 126: damaged",
        whole.replace(" made-up", "", 1): "marks 29 pairs as made up",
    }.items():
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            DataFolder(data).made_up(126)
    path.unlink()
    with pytest.raises(InputError, match=r"train\.weight is missing"):
        DataFolder(data).weights(126)
    path.write_text(whole)
    (data / "report.json").write_text("{")
    assert stored(data) == before
