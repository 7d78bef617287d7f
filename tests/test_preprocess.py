import json
import os
import shutil
import signal
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
from tables import TRAIN, raw_pairs, write_table

from fairseq_memfusion.cli import preprocess_finish
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text import folder
from fairseq_memfusion.text.lines import read_lines
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.splits import SPLITS

SCRIPT = Path(__file__).parents[1] / "preprocess.sh"
UNFIT = [("", "空"), ("word " * 251, "长" * 400), ("x" * 1100, "宽" * 400)]
VALID = [("Relay  K7 trips. " * 90, "继电器跳闸"), ("", "跳闸")]


def contents(data):
    return {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}


def install(tmp_path, fairseq_preprocess):
    """The script as the wheel installs it, beside a stand-in for fairseq-preprocess."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "tmp").mkdir()
    stand_in = tmp_path / "bin" / "fairseq-preprocess"
    stand_in.write_text(f"#!/bin/sh\n{fairseq_preprocess}\n")
    stand_in.chmod(0o755)
    script = shutil.copy(SCRIPT, tmp_path / "bin" / "memfusion-preprocess")
    train = write_table(tmp_path / "train.tsv", TRAIN)
    flags = ["--src", "en", "--tgt", "zh", "--tokenized", "--train", train]
    return [script, *flags, "--out", tmp_path / "data"]


def environment(**extra):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return {**os.environ, "PATH": path, **extra}


def run(command, cwd, **extra):
    return subprocess.run(
        command, cwd=cwd, env=environment(**extra), capture_output=True, encoding="utf-8"
    )


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """One real run: against the columns' order, with awkward paths and language code."""
    root = tmp_path_factory.mktemp("my corpus")
    write_table(root / "it's train.tsv", TRAIN[:50] + UNFIT + TRAIN[50:])
    write_table(root / "valid.tsv", VALID)
    command = [SCRIPT, "--src", "zh-Hans", "--tgt", "en", "--train", "it's train.tsv"]
    command += ["--valid", "valid.tsv", "--out", "new/data, $1"]
    result = run(command, root)
    assert result.returncode == 0, result.stderr
    return command, root, root / command[-1], result


def test_fairseq_reads_back_the_raw_text(made):
    from fairseq.data import Dictionary, data_utils

    data = made[2]
    pipeline = TextPipeline.load(data)
    assert data_utils.infer_language_pair(str(data)) in [("zh_Hans", "en"), ["zh_Hans", "en"]]
    assert (data / "dict.en.txt").read_bytes() == (data / "dict.zh_Hans.txt").read_bytes()
    for side, lang in enumerate(["zh_Hans", "en"]):
        dictionary = Dictionary.load(str(data / f"dict.{lang}.txt"))
        assert len(dictionary) % 8 == 0
        for split in "train", "valid", "test":
            ids = data_utils.load_indexed_dataset(str(data / f"{split}.zh_Hans-en.{lang}"))
            pieces = [dictionary.string(ids[index]) for index in range(len(ids))]
            lines = [pair[side] for pair in raw_pairs(data, split)]
            assert pieces == [pipeline.encode(line, lang) for line in lines]
            assert [pipeline.decode(line) for line in pieces] == [
                pipeline.normalize(line, lang) for line in lines
            ]
            assert max(ids.sizes) <= 1024


def test_every_pair_is_accounted_for(made):
    _, _, data, result = made
    train, valid, test = ([p[::-1] for p in raw_pairs(data, s)] for s in ("train", "valid", "test"))
    assert valid == VALID
    tidy = "a b c <s> </s> <unk> @@ madeupword0000", "继电器 <pad> ￭␣␛"
    assert train == [pair for pair in TRAIN[:-1] if pair not in test] + [tidy]
    report = json.loads((data / "report.json").read_text())["splits"]["train"]
    assert report["dropped"] == {"empty_side": 1, "too_long": 1, "too_many_pieces": 1}
    assert (report["read"], report["kept"], report["held_out"]) == (104, 99, len(test))
    for said in "column 2", TRAIN[0][1], "no --test", "\n+ fairseq-preprocess --user-dir":
        assert said in result.stdout
    assert result.stderr == ""


def test_a_folder_is_kept_unless_told_otherwise(made):
    command, root, data, _ = made
    before = contents(data)
    again = run(command, root, PYTHONIOENCODING="ascii")
    assert (again.returncode, "up to date" in again.stdout) == (0, True)
    other = run([*command, "--words"], root)
    assert (other.returncode, other.stderr.count("\n")) == (1, 1)
    assert "--overwrite" in other.stderr
    assert contents(data) == before


def test_overwrite_replaces_only_a_data_folder(made, tmp_path):
    new, out = (shutil.copytree(made[2], tmp_path / name) for name in ("new", "out"))
    (out / "user_dict.txt").write_text("stale")
    (out / "raw" / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        folder.DATA.publish(new, out, overwrite=True)
    with pytest.raises(InputError, match="not made by"):
        folder.DATA.publish(new, out / "raw", overwrite=True)
    (out / "raw" / "notes.txt").unlink()
    folder.DATA.publish(new, out, overwrite=True)
    assert {p.name for p in out.iterdir()} == {p.name for p in made[2].iterdir()}


def test_a_failed_run_leaves_nothing(tmp_path):
    command = install(tmp_path, "echo disk full; exit 3")
    result = run(command, tmp_path, TMPDIR=str(tmp_path / "tmp"))
    assert (result.returncode, "disk full" in result.stderr) == (1, True)
    assert not (tmp_path / "data").exists()
    assert not any((tmp_path / "tmp").iterdir())


def test_a_stopped_run_leaves_nothing(tmp_path):
    command = install(tmp_path, "sleep 30")
    env = environment(TMPDIR=str(tmp_path / "tmp"))
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, start_new_session=True) as job:
        next(line for line in job.stdout if line.startswith(b"+ "))
        os.killpg(job.pid, signal.SIGTERM)
    assert not (tmp_path / "data").exists()
    assert not any((tmp_path / "tmp").iterdir())


def test_a_folder_without_binaries_is_not_published(begin):
    with pytest.raises(InputError, match="did not write"):
        preprocess_finish.main([str(begin().parent)])
    assert not Path("out").exists()


def test_help(tmp_path):
    result = run([SCRIPT, "--help"], tmp_path)
    assert (result.returncode, "--bpe-merges" in result.stdout) == (0, True)


def test_held_out_pairs_are_seeded_and_unseen(begin):
    write_table(Path("train.tsv"), TRAIN[:80] * 2 + TRAIN[80:])
    first, again, other = begin(), begin(), begin("--seed 2")
    assert raw_pairs(first, "test") == raw_pairs(again, "test") != raw_pairs(other, "test")
    train, valid, test = (set(raw_pairs(first, split)) for split in ("train", "valid", "test"))
    assert len(train) + len(valid) + len(test) == len(train | valid | test) == len(TRAIN)


def test_max_length_counts_words(begin):
    pairs = [("a  b   c", "x"), ("a b c d", "x"), ("a", "w x y z")]
    write_table(Path("train.tsv"), pairs)
    data = begin("--max-length 3 --valid train.tsv --test train.tsv --keep in_held_out", tgt="de")
    assert (raw_pairs(data, "train"), raw_pairs(data, "test")) == ([("a b c", "x")], pairs)


def test_cut_held_out_drops_long_pairs_but_not_empty_ones(begin):
    write_table(Path("valid.tsv"), TRAIN[:1] + UNFIT)
    data = begin("--tokenized --valid valid.tsv --cut-held-out")
    assert raw_pairs(data, "valid") == [TRAIN[0], UNFIT[0]]
    report = json.loads((data / "report.json").read_text())["splits"]["valid"]
    assert (report["read"], report["dropped"]) == (4, {"too_long": 1, "too_many_pieces": 1})
    for pair in UNFIT[1:]:
        write_table(Path("valid.tsv"), [pair])
        with pytest.raises(InputError, match=r"valid\.tsv: every pair"):
            begin("--tokenized --valid valid.tsv --cut-held-out")


def test_a_folder_of_format_1_stays_up_to_date_and_reads_text_as_it_is(begin, capsys):
    data = begin("--tokenized --no-normalize").rename("out")
    for split, lang, kind in product(SPLITS, ("en", "zh"), ("bin", "idx")):
        (data / f"{split}.en-zh.{lang}.{kind}").touch()
    for name in "dropped.jsonl", "reverse_leaks.txt":
        (data / name).unlink()
    # As version 0.1.0 wrote these two for this corpus.
    released = "47d013e0fc56295d22edd9bb2ab7cbbfce61b582863bdf7023f9a23233bbd8cd"
    (data / "report.json").write_text(json.dumps({"fingerprint": released}))
    settings = json.loads((data / "pipeline.json").read_text()) | {"format_version": 1}
    del settings["normalize"], settings["chinese_script"]
    (data / "pipeline.json").write_text(json.dumps(settings))

    begin("--tokenized")
    assert "is up to date, but was made with no cleaning" in capsys.readouterr().out
    for flags in "--cut-held-out", "--convert-chinese simplified", "--seed 2":
        with pytest.raises(InputError, match="holds other data"):
            begin(f"--tokenized {flags}")
    pipeline = TextPipeline.load(data)
    assert pipeline.decode(pipeline.encode(" Ｒelay  K1", "en")) == " Ｒelay  K1"


def test_the_binary_files_are_those_of_stock_fairseq(made, tmp_path):
    data = made[2]
    pipeline = TextPipeline.load(data)
    lines = [pipeline.encode(line, "en") for line in read_lines(data / "raw/train.tgt")]
    (tmp_path / "text").write_text("\n".join(lines) + "\n", encoding="utf-8")
    flags = ["--only-source", "--trainpref", "text", "--srcdict", data / "dict.en.txt"]
    assert run(["fairseq-preprocess", *flags], tmp_path).returncode == 0
    for kind in "bin", "idx":
        stock = (tmp_path / f"data-bin/train.{kind}").read_bytes()
        assert (data / f"train.zh_Hans-en.en.{kind}").read_bytes() == stock


def test_the_other_direction_does_not_train_on_its_held_out_sources(tmp_path):
    from fairseq_memfusion.plugin.survey import task_for

    write_table(tmp_path / "train.tsv", TRAIN[:20])
    write_table(tmp_path / "held.tsv", [("At 3 A, K3 trips.", TRAIN[3][1].replace(" ", ""))])
    flags = "--src en --tgt zh --train train.tsv --valid held.tsv --test held.tsv --out data"
    assert run([SCRIPT, *flags.split()], tmp_path).returncode == 0
    for langs, left_out in (("en", "zh"), set()), (("zh", "en"), {3}):
        task = task_for(tmp_path / "data", *langs)
        task.load_dataset("train", combine=True)
        assert set(range(20)) - set(task.dataset("train").ordered_indices()) == left_out
        task.load_dataset("train")  # as for translating it
        assert len(task.dataset("train").ordered_indices()) == 20


def test_whole_words_with_a_size_for_each_side(begin):
    from fairseq.data import Dictionary

    data = begin("--words --vocab-size 16 24")
    en, zh = (Dictionary.load(str(data / f"dict.{lang}.txt")) for lang in ("en", "zh"))
    assert (len(en), len(zh)) == (16, 24)
    assert ("Relay" in en, "继电器" in zh, "继电器" in en) == (True, True, False)
    assert TextPipeline.load(data).encode("Relays trip.", "en") == "Relays trip ."


def test_separate_vocabularies(begin):
    pipeline = TextPipeline.load(begin("--separate-vocab --bpe-merges 5"))
    assert [len(codes) for codes in pipeline.codes.values()] == [6, 6]
    assert pipeline.codes["en"] != pipeline.codes["zh"]
    assert "继" not in pipeline.dictionaries["en"]


def test_existing_codes_and_dictionaries_are_kept_as_they_are(begin, capsys):
    Path("codes").write_text("#version: 0.2\nR e\nl a\nRe la\n")
    Path("dict").write_text("y 1\nRe@@ 9\nla@@ 5\n")
    data = begin("--tokenized --bpe-codes codes --src-dict dict --tgt-dict dict")
    assert (data / "dict.en.txt").read_text() == Path("dict").read_text()
    assert TextPipeline.load(data).encode("Relay  y", "en") == "Re@@ la@@ y y"
    assert "no spacing marks" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--test long.tsv", r"long\.tsv, line 2: 1,024 pieces"),
        ("--max-length 1", "every pair"),
        ("--columns en,fr", "must name en and zh"),
        ("--tgt EN", "must differ"),
        ("--tgt ../de", "not a language code"),
        ("--words --bpe-merges 9", "no BPE"),
        ("--vocab-size 99", "needs --words"),
        ("--src-dict train.tsv", "needs the --bpe-codes"),
        ("--words --src-dict train.tsv", "line 1: expected a symbol"),
        ("--bpe-codes train.tsv", "line 1: subword-nmt codes"),
        ("--tgt de --user-dict train.tsv", "only Chinese"),
        ("--out train.tsv/data", "not a folder"),
        ("--out .", "not empty"),
    ],
)
def test_mistakes_are_named(begin, flags, message):
    write_table(Path("long.tsv"), [("a " * 1022 + "a", "甲"), ("a", "时。" * 512)])
    with pytest.raises(InputError, match=message):
        begin(flags)


def test_too_few_pairs_to_hold_out(begin):
    write_table(Path("train.tsv"), TRAIN[:2])
    with pytest.raises(InputError, match="--valid and --test"):
        begin()
