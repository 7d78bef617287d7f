"""rounds.sh, over commands that only note their arguments and leave their files."""

import json
import shutil

import pytest
from commands import call, lines, stub_commands
from conftest import ROOT

from fairseq_memfusion.text.readers.inputs import read_splits
from fairseq_memfusion.text.readers.reading import Reading

TEXT = {"en": "The motor is running again.", "de": "Der Motor läuft schon wieder."}
STUBS = {
    ".venv/bin/memfusion": '[ "$1" = export ] || touch "$8"',
    "preprocess.sh": "",
    "train.sh": 'mkdir -p "$2" && cp "$4/run.json" "$2"',
}


@pytest.fixture
def rounds(tmp_path, monkeypatch):
    stub_commands(tmp_path, STUBS)
    for name in "examples/x", "data/raw", "en_de", "de_en":
        (tmp_path / name).mkdir(parents=True)
    shutil.copy(ROOT / "examples/prior_knowledge/rounds.sh", tmp_path / "examples/x")
    for name, langs in {
        "data/pipeline": "en de",
        "en_de/run": "en de",
        "de_en/run": "de en",
    }.items():
        record = dict(zip(("source_lang", "target_lang"), langs.split(), strict=True))
        (tmp_path / f"{name}.json").write_text(json.dumps(record))
    for lang, side in ("en", "src"), ("de", "tgt"):
        for name in f"mono.{lang}", *(f"data/raw/{s}.{side}" for s in ("train", "valid", "test")):
            (tmp_path / name).write_text(f"{TEXT[lang]}\n", encoding="utf-8")
    monkeypatch.chdir(tmp_path)

    def run(count):
        (tmp_path / "calls").write_text("")
        given = ["data", "en_de", "mono.en", "de_en", "mono.de", "out", "--lr", "1"]
        call("env", f"ROUNDS={count}", "examples/x/rounds.sh", *given)
        return [line.split() for line in lines(tmp_path / "calls")]

    return run


def value(command, flag, count=1):
    start = command.index(flag) + 1
    return command[start : start + count]


def test_each_model_learns_from_the_others_newest_translations(rounds, tmp_path):
    calls = rounds(2)
    turns = [
        ("en_de", "en", "de", "de_en", "out/other.1"),
        ("out/other.1", "de", "en", "en_de", "out/one.1"),
        ("out/one.1", "en", "de", "out/other.1", "out/other.2"),
        ("out/other.2", "de", "en", "out/one.1", "out/one.2"),
    ]
    steps = zip(*[iter(calls)] * 4, strict=True)
    for (export, translate, prepare, train), turn in zip(steps, turns, strict=True):
        teacher, reads, writes, pupil, new = turn
        assert export[2] == teacher and value(export, "--out") == [translate[2]]
        assert value(translate, "-i") == [f"mono.{reads}"]
        assert value(prepare, "--made-up") == value(translate, "-o")
        assert value(prepare, "--src") + value(prepare, "--tgt") == [writes, reads]
        assert train[1:] == [*value(prepare, "--out"), new, "--parent", pupil, "--lr", "1"]
        files = [tmp_path / name for name in value(prepare, "--train", 2)]
        (pair,) = read_splits({"train": files}, Reading((writes, reads)))["train"].pairs
        assert (pair.source, pair.target) == (TEXT[writes], TEXT[reads])


def test_a_second_call_translates_only_for_the_rounds_that_it_adds(rounds):
    rounds(1)
    made = [value(command, "-o") for command in rounds(2) if "translate" in command]
    assert made == [["out/other.2.jsonl"], ["out/one.2.jsonl"]]
