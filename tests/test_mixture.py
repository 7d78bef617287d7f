"""Training on weighted and made-up pairs, and the command that makes them up."""

import json
import math
import shutil
from collections import Counter

import pytest
import torch
from commands import lines
from fairseq.criterions.cross_entropy import CrossEntropyCriterion
from torch.testing import assert_close
from toys import batch, build, loss_of, sentences, toy_task

from fairseq_memfusion import InputError
from fairseq_memfusion.cli import translate as translate_command
from fairseq_memfusion.plugin.criterion import MemfusionCriterion, MemfusionCriterionConfig
from fairseq_memfusion.plugin.survey import task_for
from fairseq_memfusion.text.pairs import MadeUpPair, Pair
from fairseq_memfusion.text.weight_file import write_weights

pytest_plugins = ["portable"]
MADE_UP = 200


@pytest.mark.parametrize("arch", ["transformer_memgru_cat", "nseq2seq"])
@pytest.mark.parametrize("r_drop", [0.0, 5.0])
def test_each_pairs_gradient_counts_by_its_weight_and_none_at_zero(arch, r_drop):
    task, sources, targets = toy_task(), sentences([6, 4, 2]), sentences([3, 7, 5], seed=1)
    model, weights = build(task, arch).train(), torch.tensor([0.3, 0.0, 2.0])
    criterion = MemfusionCriterion(
        MemfusionCriterionConfig(sentence_avg=False, r_drop=r_drop), task
    )
    loss = criterion(model, batch(task, sources, targets) | {"weights": weights})[0]
    expected = sum(
        weights[i] * loss_of(model, batch(task, [sources[i]], [targets[i]])) for i in (0, 2)
    )
    assert_close(loss, expected)
    ours, theirs = (torch.autograd.grad(x, list(model.parameters())) for x in (loss, expected))
    assert_close(ours, theirs, atol=1e-4, rtol=1e-3)
    nothing = criterion(model, batch(task, sources, targets) | {"weights": torch.zeros(3)})[0]
    assert not any(map(torch.any, torch.autograd.grad(nothing, list(model.parameters()))))


@pytest.fixture(scope="module")
def mixed(sample_data, tmp_path_factory):
    data = shutil.copytree(sample_data, tmp_path_factory.mktemp("mixed") / "data")
    real = len(lines(data / "raw/train.src")) - MADE_UP
    made_up = [MadeUpPair("", "", "", 0, weight=0.25)] * MADE_UP
    write_weights(data, [Pair("", "", "", 0)] * real + made_up)
    (data / "report.json").unlink()
    return data, real


def epoch(data, **options):
    task = task_for(data, None, None, no_copy=True, **options)
    task.load_dataset("train", epoch=1, combine=True)
    return task, list(task.get_batch_iterator(task.dataset("train"), 2000).next_epoch_itr())


@pytest.mark.parametrize("ratio", [0.0, 0.1, 1.0, 2.5])
def test_an_epoch_has_the_ratio_and_every_pair_with_its_weight(mixed, ratio):
    data, real = mixed
    batches = epoch(data, made_up_ratio=ratio)[1]
    ids, weights = (torch.cat([b[key] for b in batches]) for key in ("id", "weights"))
    kinds = Counter((ids >= real).tolist())
    assert kinds[True] / kinds[False] == pytest.approx(ratio or MADE_UP / real, rel=0.005)
    assert set(ids.tolist()) == set(range(real + MADE_UP))
    assert_close(weights / weights.max(), torch.where(ids >= real, 0.25, 1.0))
    assert weights.mean() == pytest.approx(1)


def test_weights_are_never_dropped_in_silence(mixed, sample_data):
    task, (sample, *_) = epoch(mixed[0])
    with pytest.raises(InputError, match="--no-pair-weights"):
        task.train_step(sample, None, CrossEntropyCriterion(task, False), None, 0)
    assert "weights" not in epoch(mixed[0], no_pair_weights=True)[1][0]
    with pytest.raises(InputError, match="no made-up pairs"):
        epoch(sample_data, made_up_ratio=1.0)
    with pytest.raises(InputError, match="must be from"):
        epoch(mixed[0], made_up_ratio=-1.0)


def test_translated_text_comes_back_as_made_up_pairs(model, translator, sources, begin, tmp_path):
    (tmp_path / "mono").write_text("\n".join(["", *sources]), encoding="utf-8")
    translate_command.main([str(model), "--pairs", "-i", "mono", "-o", "pairs.jsonl"])
    _, *pairs = map(json.loads, lines(tmp_path / "pairs.jsonl"))
    for pair, text, (best,) in zip(pairs, sources, translator.hypotheses(sources), strict=True):
        weight = pytest.approx(math.exp(best.score), abs=1e-3)
        assert pair == {"en": text, "zh": best.text, "weight": weight}
    stored = lines(begin("--made-up pairs.jsonl") / "raw/train.weight")
    assert stored[-1] == f"{pairs[-1]['weight']} made-up"
