"""fairseq and Hydra behave on Python 3.14 as they do on the Pythons they were written for."""

import argparse
import multiprocessing
import sys
from dataclasses import dataclass, field
from typing import List, Optional  # noqa: UP035

import pytest
from commands import call
from fairseq.dataclass import FairseqDataclass
from fairseq.dataclass.utils import gen_parser_from_dataclass


@dataclass
class Settings(FairseqDataclass):
    count: Optional[int] = field(default=None)  # noqa: UP045
    rates: Optional[List[float]] = field(default=None)  # noqa: UP006, UP045
    quiet: Optional[bool] = field(default=None)  # noqa: UP045
    name: str = field(default="")


def test_optional_settings_become_flags_of_their_own_type():
    parser = argparse.ArgumentParser()
    gen_parser_from_dataclass(parser, Settings())
    found = parser.parse_args(["--count", "3", "--rates", "1,0.5", "--quiet", "--name", "7"])
    assert vars(found) == {"count": 3, "rates": [1.0, 0.5], "quiet": True, "name": "7"}


@pytest.mark.skipif(sys.version_info < (3, 14), reason="argparse has no such check")
def test_hydra_builds_its_parser_and_other_parsers_are_still_checked():
    """In a process of its own, since pytest takes Hydra for a plug-in and loads it by itself."""
    program = """
from hydra.main import get_args_parser
parser = get_args_parser()
print(*parser.parse_args(["--multirun", "a=1,2"]).overrides)
try:
    parser.add_argument("--share", help="100% of it")
except ValueError as error:
    print(error)
"""
    assert call(sys.executable, "-c", program) == "a=1,2\nbadly formed help string\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has forked by default")
def test_fairseq_forks_its_workers():
    assert multiprocessing.get_start_method() == "fork"


def test_other_programs_load_nothing_of_ours_or_fairseq():
    loaded = set(call(sys.executable, "-c", "import sys; print(*sys.modules)").split())
    assert not loaded & {"fairseq_memfusion", "fairseq", "hydra", "multiprocessing", "unittest"}
