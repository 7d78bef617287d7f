"""benchmarks/train_profile.py, at toy size."""

import re
import shlex
import sys

from commands import call
from conftest import ROOT
from toys import SMALL

from fairseq_memfusion.plugin.plan import Plan
from fairseq_memfusion.runs.request import Request


def test_it_profiles_whole_updates_and_leaves_the_run_alone(sample_data, tmp_path):
    run = tmp_path / "run"
    run.mkdir()
    plan = Plan(Request(sample_data, run, flags=tuple(SMALL)))
    plan.record.command = shlex.join(plan.command)
    plan.record.save(run)
    output = call(sys.executable, ROOT / "benchmarks/train_profile.py", run, "--top", "1000")
    shares = dict(re.findall(r"^\| (\S+) \| ([\d.]+)% \|$", output, re.MULTILINE))
    assert "aten::_fused_adamw_" in shares  # the optimizer's step counts too
    assert 0 < sum(map(float, shares.values())) <= 102
    assert [path.name for path in run.iterdir()] == ["run.json"]
