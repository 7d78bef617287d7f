"""The recurrent models through the three scripts and fairseq-interactive, Chinese to English."""

import json
import logging
import re
import shutil
from contextlib import contextmanager
from functools import cache

import pytest
import sacrebleu
from commands import OURS, call, lines, translations
from conftest import ROOT, preprocess
from portable import export
from tiny_bert import write_tiny_bert
from toys import SMALL_RECURRENT
from training import evaluate_here, train_here

from fairseq_memfusion import Translator
from fairseq_memfusion.models.presets import ARCHITECTURES

RECURRENT = [name for name, preset in ARCHITECTURES.items() if preset.family == "recurrent"]
QUICK = [*SMALL_RECURRENT, "--no-valid-bleu"]


@contextmanager
def logging_to(path):
    root, handler = logging.getLogger(), logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("| %(name)s | %(message)s"))
    level = root.level
    root.addHandler(handler)
    root.setLevel(logging.INFO)
    yield
    root.setLevel(level)
    root.removeHandler(handler)
    handler.close()


@pytest.fixture(scope="module")
def runs(parsed_data, tmp_path_factory):
    @cache
    def train_and_score(arch):
        run = tmp_path_factory.mktemp(arch)
        with logging_to(run / "train.log"):
            train_here(parsed_data, run, *QUICK, "--max-update", "12", arch=arch)
        evaluate_here(run, "--max-len-a", "0")
        return run

    return train_and_score


@pytest.mark.parametrize("arch", RECURRENT)
def test_each_architecture_trains_and_is_scored(runs, parsed_data, arch):
    run = runs(arch)
    log = (run / "train.log").read_text()
    first, *_, last = map(float, re.findall(r"\| (?:train|valid) \|.*? loss ([\d.]+)", log))
    assert last < first
    assert ("box_hits" in log) == (arch == "nseq2seq")
    hyps, refs = lines(run / "test.hyp"), lines(parsed_data / "raw/test.tgt")
    scores = json.loads((run / "test.json").read_text())
    assert (len(hyps), scores["chrf"]) == (21, sacrebleu.corpus_chrf(hyps, [refs]).score)


def test_an_ensemble_of_runs_has_its_own_files(runs):
    run, *others = map(runs, ("lstm_sutskever", "bigru_pos", "nseq2seq"))
    alone = (run / "test.json").read_text()
    evaluate_here(run, "--ensemble", *others, "--max-len-a", "0")
    assert json.loads((run / "test.ensemble.json").read_text())["command"].count("_best.pt") == 3
    assert len(lines(run / "test.ensemble.hyp")) == 21
    assert (run / "test.json").read_text() == alone


def test_forced_words_get_their_real_scores(runs, parsed_data):
    command = ["fairseq-generate", parsed_data, *OURS, "--prefix-size", "4", "--max-len-b", "6"]
    output = call(*command, "--path", runs("nseq2seq") / "checkpoint_best.pt")
    scores = [float(x) for row in re.findall(r"^P-\d+\t(.*)", output, re.M) for x in row.split()]
    assert -40 < min(scores) < -5


def test_raw_text_gets_the_tags_and_vectors_that_the_data_had(text, tmp_path):
    data, run = preprocess(text, "tagged", "--tagger", "jieba"), tmp_path / "run"
    source, target = (write_tiny_bert(tmp_path / side) for side in ("source", "target"))
    flags = ["--arch", "nseq2seq", *QUICK, "--tag-dim", "8", "--max-update", "200"]
    flags += ["--source-bert", source, "--target-bert", target]
    shown = call(ROOT / "train.sh", data, run, *flags)
    assert shown.count("BERT has read 603 of 603 lines") == 1  # in over ten epochs
    shutil.rmtree(target)  # only training reads it
    evaluate_here(run)
    assert json.loads((run / "test.json").read_text())["bleu"] > 20

    command = ["fairseq-interactive", data, *OURS, "--path", run / "checkpoint_best.pt"]
    command += ["--buffer-size", "10", "--batch-size", "4"]
    output = call(*command, stdin="\n".join(["", *lines(data / "raw/test.src")]))
    assert translations(output) == ["", *lines(run / "test.hyp")]
    export(run, "--no-average", "--out", tmp_path / "model")
    write_tiny_bert(source, seed=1)
    translated = Translator.load(tmp_path / "model").translate(lines(data / "raw/test.src"))
    assert translated == lines(run / "test.hyp")  # with its own copy of the BERT
    assert "trained with another BERT" in call(*command, stdin="电机", ok=False)
