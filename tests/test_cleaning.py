"""Cleaning, splits and the account that preprocess.sh gives of them."""

import json
import random
import unicodedata
from pathlib import Path

import pytest
from tables import TRAIN, raw_pairs, write_table

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.lines import read_lines
from fairseq_memfusion.text.normalize import Normalizer
from fairseq_memfusion.text.pipeline import TextPipeline

GOOD = TRAIN[:100]
HELD = [
    ("The  FUSE blows at ５ A. ", "保险丝在 ５ A 时熔断。\u3000"),
    ("OK", "OK"),
    ("OK", "OK"),
    ("", "空"),
]
BAD = {
    ("", "空"): "empty_side",
    ("A lone side.", " \u3000\x00"): "empty_side",
    (" Relay  K7 trips at ７ A.", GOOD[7][1]): "duplicate",
    ("Set GPIO_NUM (default: 4).", "set GPIO_NUM （default： 4）。"): "copy",
    ("Yes.", "继电器在电流超过额定值时会立即跳闸，并切断电源。"): "length_ratio",
    ("The relay trips at once when the current is above its rated value.", "是。"): "length_ratio",
    ("继电器立即跳闸。", "The relay trips at once."): "swapped",
    ("word " * 251, "长 " * 251): "too_long",
    ("x" * 30_000, "龘" * 30_000): "too_long",
    ("the fuseblows at 5 a.", "熔断器于 5 A 时熔断。"): "in_held_out",
}
FINE = [("Hi.", "你好。"), ("Universal Serial Bus", "USB"), (GOOD[7][0], "K7 继电器于 7 A 跳闸。")]


def report(data):
    return json.loads((data / "report.json").read_text())["splits"]


def dropped(data):
    text = (data / "dropped.jsonl").read_text(encoding="utf-8")
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture
def dirty(begin):
    write_table(Path("train.tsv"), [*GOOD, *BAD, *FINE])
    write_table(Path("held.tsv"), HELD)
    return lambda flags="": begin(f"--valid held.tsv --test held.tsv {flags}")


def test_each_bad_pair_goes_with_its_file_line_and_reason(dirty, capsys):
    data = dirty()
    assert raw_pairs(data, "train") == GOOD + FINE
    expected = [("train.tsv", n, why, *pair) for n, (pair, why) in enumerate(BAD.items(), 101)]
    keys = "file", "line", "reason", "source", "target"
    assert [tuple(entry[key] for key in keys) for entry in dropped(data)] == expected
    account = report(data)["train"]
    assert (account["read"], account["kept"], sum(account["dropped"].values())) == (113, 103, 10)
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"read 113 4 4", "dropped: length ratio 2 0 0", "kept 103 4 4"} <= set(rows)


def test_held_out_lines_are_neither_dropped_nor_rewritten(dirty):
    data = dirty()
    assert raw_pairs(data, "valid") == raw_pairs(data, "test") == HELD
    pipeline = TextPipeline.load(data)
    cut = list(read_lines(data.parent / "test.en"))
    assert cut == [pipeline.encode(source, "en") for source, _ in HELD]
    assert pipeline.decode(cut[0]) == "The FUSE blows at 5 A."


def test_the_report_counts_the_pieces_that_are_written(dirty):
    data = dirty()
    known = TextPipeline.load(data).dictionaries["zh"]
    lines = [line.split() for line in read_lines(data.parent / "test.zh")]
    unknown, tokens = sum(p not in known for line in lines for p in line), sum(map(len, lines))
    account = report(data)["test"]
    assert account["unknown_rate"]["zh"] == unknown / tokens > 0
    lengths = account["lengths"]["zh"]
    assert (lengths["mean"], lengths["longest"]) == (tokens / 4, max(map(len, lines)))


@pytest.mark.parametrize("reason", ["duplicate", "copy", "swapped", "length_ratio", "in_held_out"])
def test_a_reason_can_be_switched_off(dirty, reason):
    assert set(report(dirty(f"--keep {reason}"))["train"]["dropped"]) == {*BAD.values()} - {reason}


def test_without_normalising_text_is_kept_and_leaks_are_still_found(dirty):
    data = dirty("--no-normalize")
    assert (" Relay  K7 trips at ７ A.", GOOD[7][1]) in raw_pairs(data, "train")
    assert report(data)["train"]["dropped"]["in_held_out"] == 1
    pipeline = TextPipeline.load(data)
    assert pipeline.decode(pipeline.encode(HELD[0][0], "en")) == HELD[0][0]


def test_copies_stay_where_both_sides_are_one_language(begin):
    write_table(Path("train.tsv"), [(source, source) for source, _ in GOOD])
    assert report(begin(tgt="en_GB"))["train"]["dropped"] == {}


def test_training_on_the_test_set_is_refused_with_the_way_out(begin):
    with pytest.raises(InputError, match=r"every pair is dropped .* --keep in_held_out"):
        begin("--test train.tsv")


def test_training_text_is_normalised_and_special_symbols_stay_text(begin):
    given = (
        " <s> ＥＳＰ３２\xa0#1\rat\u2028３．３ V\x0c@@\x85<unk>\x00</s> ",
        "（电压）：３．３Ｖ，\u3000对．好！",
    )
    clean = "<s> ESP32 #1 at 3.3 V @@ <unk> </s>", "（电压）：3.3V， 对．好！"
    write_table(Path("train.tsv"), [given, *GOOD])
    write_table(Path("held.tsv"), HELD)
    data = begin("--valid held.tsv --test held.tsv")
    assert raw_pairs(data, "train") == [clean, *GOOD]
    pipeline = TextPipeline.load(data)
    for lang, typed, tidy in zip(("en", "zh"), given, clean, strict=True):
        pieces = next(read_lines(data.parent / f"train.{lang}"))
        assert (pipeline.encode(typed, lang), pipeline.decode(pieces)) == (pieces, tidy)
        assert set(pieces.split()) <= set(pipeline.dictionaries[lang])


def documented(line):
    """The manual's table, by Unicode's own data."""
    characters = []
    for c in line:
        if unicodedata.category(c) in ("Cc", "Zs", "Zl", "Zp"):
            c = " "
        elif unicodedata.decomposition(c).startswith("<wide>") and c.isalnum():
            c = unicodedata.normalize("NFKC", c)
        characters += [c] * (c not in "\u200b\ufeff")
    for i, c in enumerate(characters[1:-1], 1):
        if c == "．" and {characters[i - 1], characters[i + 1]} <= set("0123456789"):
            characters[i] = "."
    return " ".join(filter(None, "".join(characters).split(" ")))


@pytest.mark.parametrize("tokenized", [False, True])
def test_any_line_survives_but_for_the_documented_normalisation(tokenized):
    rng, codes = random.Random(5), ["#version: 0.2", "@ @</w>", "< s", "<s ></w>", "电 机</w>"]
    pipeline = TextPipeline(
        "en",
        "zh",
        tokenized=tokenized,
        normalizer=Normalizer(True),
        codes={"en": codes, "zh": codes},
    )
    odd = [
        *" \t\r\n\x00\x0c\x85\xa0\u2028\u3000\u200b\ufeff．７7Ｚｚ，。！#￭␣␛a电机",
        "<s>",
        "<unk>",
        "@@",
    ]

    def character():
        point = rng.randrange(rng.choice([0x300, 0x3100, 0x10000, 0x110000]))
        return "x" if 0xD800 <= point < 0xE000 else chr(point)

    for _ in range(3000):
        line = "".join(rng.choice([rng.choice(odd), character()]) for _ in range(rng.randrange(20)))
        for lang in "en", "zh":
            tidy = pipeline.decode(pipeline.encode(line, lang))
            assert tidy == documented(line) == pipeline.normalize(tidy, lang)


def test_a_mix_of_scripts_is_reported_and_converted_on_request(begin, capsys):
    old, new = "馬達啟動後，乾燥機運轉。", "马达启动后，干燥机运转。"
    write_table(Path("train.tsv"), [*GOOD, ("The dryer runs once the motor starts.", old)])
    write_table(Path("held.tsv"), [("Then it runs.", old), ("Queen", "皇后 乾坤")])
    flags = "--valid held.tsv --test held.tsv"
    data = begin(flags)
    assert "simplified (100 lines) and traditional (3)" in capsys.readouterr().out
    assert raw_pairs(data, "train")[-1][1] == old

    data = begin(f"{flags} --convert-chinese simplified")
    assert "test: 1 zh line(s) in the other script stay so" in capsys.readouterr().out
    assert (raw_pairs(data, "train")[-1][1], raw_pairs(data, "test")[0][1]) == (new, old)
    pipeline = TextPipeline.load(data)
    assert pipeline.encode(old, "zh") == pipeline.encode(new, "zh")
    data = begin(f"{flags} --convert-chinese traditional")
    assert raw_pairs(data, "train")[0][1] == "繼電器 K0 在 0 A 時跳閘。"


def key(text):
    return "".join(text.split()).lower()


@pytest.mark.parametrize("seed", range(5))
def test_made_splits_share_no_source_and_keep_their_references(begin, seed):
    pairs = [(a, f" {b}{'！' * n}") for s, b in GOOD for n, a in enumerate((s, s.upper(), f" {s}"))]
    write_table(Path("train.tsv"), pairs)
    data = begin(f"--tokenized --seed {seed}")
    train, valid, test = (raw_pairs(data, split) for split in ("train", "valid", "test"))
    assert set(valid + test) <= set(pairs)
    sources = [{key(source) for source, _ in split} for split in (train, valid, test)]
    assert [len(found) for found in sources] == [88, 6, 6]
    assert len(set().union(*sources)) == 100
    account = report(data)["train"]
    assert (account["held_out"], account["dropped"]) == (12, {"in_held_out": 24})


def write_documents(sizes):
    names = [f"manual {number}" for number, size in enumerate(sizes) for _ in range(size)]
    rows = [(f"Relay {n} trips.", f"继电器 {n} 跳闸。\t{name}") for n, name in enumerate(names)]
    write_table(Path("train.tsv"), rows)
    return names


@pytest.mark.parametrize("seed", range(5))
def test_splits_by_document(begin, seed):
    names = write_documents([900, *random.Random(seed).choices(range(1, 12), k=100)])
    data = begin(f"--tokenized --document-column 3 --seed {seed}")
    found = {}
    for split in "train", "valid", "test":
        found[split] = list(read_lines(data / f"raw/{split}.doc"))
        assert found[split] == [names[int(en.split()[1])] for en, _ in raw_pairs(data, split)]
    assert sum(len(set(documents)) for documents in found.values()) == 101
    assert all(1 <= len(found[split]) / (len(names) // 50) < 1.5 for split in ("valid", "test"))


def test_too_few_documents(begin):
    write_documents([30, 50, 40])
    assert [a["kept"] for a in report(begin("--tokenized --document-column 3")).values()] == [
        50,
        30,
        40,
    ]
    write_documents([50, 50])
    with pytest.raises(InputError, match="too few documents"):
        begin("--tokenized --document-column 3")
    assert report(begin("--tokenized --columns en,zh,document"))["test"]["kept"] == 2


def test_workers_cut_as_one_process_does(begin, monkeypatch):
    alone = begin()
    monkeypatch.setattr("fairseq_memfusion.text.cutting._CHUNK", 7)
    monkeypatch.setattr("fairseq_memfusion.text.cutting._LINES_A_WORKER", 1)
    monkeypatch.setattr("fairseq_memfusion.text.cutting.usable_cores", lambda: 2)
    together = begin()
    for name in "train.en", "train.zh", "test.zh", "data/dict.en.txt":
        assert (alone.parent / name).read_bytes() == (together.parent / name).read_bytes()
