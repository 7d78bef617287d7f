"""The GPU command and the count of operations, at toy size on the CPU."""

import importlib
import re
import sys

import pytest
import torch
from commands import call
from conftest import ROOT

BENCHMARKS = ROOT / "benchmarks"


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


def test_runs_at_toy_size():
    output = call(sys.executable, BENCHMARKS / "gpu.py", "--cpu-toy")
    passed = re.findall(r"^ok: (\S+)", output, re.MULTILINE)
    assert passed == ["tests/test_gpu.py", "preprocess.sh", "train.sh", "evaluate.sh", "decoding"]
    assert re.search(r"^\| tiny( \| \d+\.\d\d){3} \| (met|missed) \|$", output, re.M)
    assert re.search(r"^\| tiny \| [\d,]+ \| [\d,]+ \| [\d.]+ .* (met|missed) \|$", output, re.M)


def test_says_so_when_there_is_no_gpu(benchmark_module, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(sys, "argv", ["gpu.py"])
    with pytest.raises(SystemExit, match="sees no GPU"):
        benchmark_module("gpu").main()


def test_a_failed_or_late_step_is_reported(benchmark_module, tmp_path):
    gpu = benchmark_module("gpu")
    session = gpu.Session(gpu.TOY, tmp_path, [])
    assert not session.check("a step", "false") and session.failures == ["a step"]
    session.deadline = 0
    with pytest.raises(SystemExit, match="out of time during: a slow step"):
        session.check("a slow step", "sleep", 60)


def test_an_update_takes_far_fewer_operations_than_stocks(benchmark_module):
    count = benchmark_module("operations").count
    stock, ours = (count(name, "tiny").computing.total() for name in ("stock", "baseline"))
    assert ours < 0.6 * stock
