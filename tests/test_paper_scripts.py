"""The papers' scripts, over commands that only note their arguments and leave their files."""

import shutil

import pytest
from commands import call, lines, stub_commands
from conftest import ROOT
from fairseq import options
from toys import toy_task

from fairseq_memfusion.runs.exits import DIVERGED

LISTED = """Architectures:
  gru_attention   GRU, attention
  lstm_sutskever  LSTM
  bigru_syntax    two-way GRU

Recipes:
  default  Muon
"""
STUBS = {
    ".venv/bin/memfusion": '[ "$1" != list ] || cat listed',
    "preprocess.sh": "",
    "train.sh": f"""mkdir -p "$2"; case $2 in
        */$DIVERGES) exit {DIVERGED};;
        */$STOPS) exit 143;;
    esac""",
    "evaluate.sh": 'touch "$1/test.json"',
}


@pytest.fixture
def script(tmp_path, monkeypatch):
    stub_commands(tmp_path, STUBS)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "listed").write_text(LISTED)
    monkeypatch.chdir(tmp_path)

    def run(paper, *variables, ok=True):
        (tmp_path / "calls").write_text("")
        command = f"examples/{paper}/run.sh", "train", "valid", "test", "out"
        said = call("env", "SEEDS=2", *variables, *command, ok=ok)
        return said, lines(tmp_path / "calls")

    return run


def runs_of(calls, command):
    return [
        [word[4:] for word in line.split() if word.startswith("out/") and "-" in word]
        for line in calls
        if line.startswith(command)
    ]


def test_a_run_that_diverges_is_left_out_and_finished_ones_are_not_trained_again(script):
    said, calls = script(
        "memory_fusion", "TABLES=beams", "BEAMS=1", "DIVERGES=baseline-1", ok=False
    )
    assert said == "error: diverged, and left out: out/baseline-1\n"
    assert runs_of(calls, "memfusion report") == [
        ["memgru_cat-1/test.beam1.json", "memgru_cat-2/test.beam1.json"],
        ["baseline-2", "memgru_cat-1", "memgru_cat-2"],
    ]
    _, calls = script("memory_fusion", "TABLES=beams")
    assert runs_of(calls, "train.sh") == [["baseline-1"]]


def test_a_stopped_run_stops_the_script(script):
    _, calls = script("memory_fusion", "STOPS=baseline-2", ok=False)
    assert calls[-1].startswith("train.sh out/data out/baseline-2")


def test_the_zoo_gives_the_sutskever_models_twice_the_seeds(script):
    _, calls = script("zoo", "SEEDS=1")
    assert runs_of(calls, "memfusion report") == [
        ["gru_attention-1", "lstm_sutskever-1", "lstm_sutskever-2", "bigru_syntax-1"]
    ]


def test_the_widened_baseline_has_the_flagships_parameters(script):
    _, calls = script("flagship", "SEEDS=1")
    flags = {line.split()[2]: line.split()[3:] for line in calls if line.startswith("train.sh")}
    assert runs_of(calls, "memfusion report") == [[run[4:] for run in flags]]
    assert [run for run in flags if run.endswith("-2")] == ["out/baseline-2", "out/memgru_cat-2"]

    def parameters(run):
        args = options.parse_args_and_arch(options.get_training_parser(), ["data", *flags[run]])
        return sum(weight.numel() for weight in toy_task().build_model(args).parameters())

    assert parameters("out/widened-1") == pytest.approx(parameters("out/memgru_cat-1"), rel=0.03)


@pytest.mark.parametrize(
    ("arch", "cause"),
    [("gru_atention", "ARCHS has"), ("default", "ARCHS has"), ("bigru_syntax", "parses")],
)
def test_a_bad_architecture_is_found_before_any_training(script, arch, cause):
    said, calls = script("two_way_gru", f"ARCHS=gru_attention {arch}", ok=False)
    assert cause in said and calls == ["memfusion list"]
