"""Fixtures for export and translation: one small trained model, and what fairseq makes of it.

PYTEST_DONT_REWRITE, as the tests import it before pytest does.
"""

import logging
import shutil
from argparse import Namespace

import pytest
from commands import lines
from fairseq import checkpoint_utils
from toys import SMALL
from training import train_here

from fairseq_memfusion import Translator
from fairseq_memfusion.cli import export as export_command
from fairseq_memfusion.plugin.survey import task_for

WIDE = [*SMALL, "--encoder-embed-dim", "64", "--decoder-embed-dim", "64"]


def export(*words):
    try:
        export_command.main(list(map(str, words)))
    finally:
        logging.disable(logging.NOTSET)


@pytest.fixture(scope="session")
def run(sample_data, tmp_path_factory):
    run = tmp_path_factory.mktemp("portable") / "run"
    flags = ["--max-update", "240", "--save-interval-updates", "60", "--no-valid-bleu"]
    flags += ["--no-copy"]  # as fairseq's generator, which it is compared with, fills no slots
    train_here(sample_data, run, *WIDE, *flags, arch="transformer_baseline")
    return run


@pytest.fixture(scope="session")
def model(run, sample_data):
    """Made from copies, which are gone by the time that it is used."""
    work = run.parent / "work"
    copies = shutil.copytree(run, work / "run"), shutil.copytree(sample_data, work / "data")
    export(copies[0], "--data", copies[1], "--no-average", "--out", work / "model")
    shutil.move(work / "model", run.parent)
    shutil.rmtree(work)
    return run.parent / "model"


@pytest.fixture(scope="session")
def translator(model):
    return Translator.load(model)


@pytest.fixture(scope="session")
def sources(sample_data):
    return lines(sample_data / "raw/test.src")


@pytest.fixture(scope="session")
def expected(run, sample_data, sources):
    """By fairseq's generator."""
    task = task_for(sample_data, None, None)
    models, _ = checkpoint_utils.load_model_ensemble([str(run / "checkpoint_best.pt")], task=task)
    search = Namespace(beam=5, max_len_a=2, max_len_b=20)
    stock, found = task.build_generator(models, search).stock, []
    for line in sources:
        tokens = task.src_dict.encode_line(task.pipeline.encode(line, "en"), add_if_not_exist=False)
        best = stock({"net_input": {"src_tokens": tokens.long()[None]}})[0][0]
        found.append(task.pipeline.decode(task.tgt_dict.string(best["tokens"])))
    assert sum(map(str.__eq__, found, lines(sample_data / "raw/test.tgt"))) > 5
    return found
