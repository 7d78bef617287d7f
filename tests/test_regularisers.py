"""R-Drop against its equation, and BPE-dropout against subword-nmt's."""

import random
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from subword_nmt import apply_bpe
from torch.testing import assert_close
from toys import PAD, build, ragged_batch, toy_task

from fairseq_memfusion.plugin.survey import task_for
from fairseq_memfusion.text.subwords import Subwords


@pytest.mark.parametrize("arch", ["transformer_memgru_cat", "lstm_attention"])
def test_r_drop_is_half_the_papers_loss(arch, monkeypatch):
    task = toy_task()
    model, sample = build(task, arch, "--dropout", "0.3").train(), ragged_batch(task)
    network, target, seen = model.network, sample["target"], []
    features = network.features

    def recording(previous, layout, encoded):
        seen.append(layout.unpack(found := features(previous, layout, encoded)))
        return found

    monkeypatch.setattr(network, "features", recording)
    weights = list(network.parameters())
    torch.manual_seed(1)
    loss, _ = model(**sample["net_input"], target=target, r_drop=5.0)
    ours = torch.autograd.grad(loss, weights)
    torch.manual_seed(1)  # the same dropout again, as the GRU goes backward only once
    model(**sample["net_input"], target=target, r_drop=5.0)
    p, q = ((x @ network.output_weight.T).log_softmax(-1)[target != PAD] for x in seen[2:])
    nll = sum(F.nll_loss(x, target[target != PAD], reduction="sum") for x in (p, q))
    apart = sum(F.kl_div(a, b, reduction="sum", log_target=True) for a, b in ((p, q), (q, p))) / 2
    assert apart > 0.1
    paper = nll + 5.0 * apart
    assert_close(loss, paper / 2, rtol=1e-4, atol=1e-4)
    assert_close(ours, torch.autograd.grad(paper / 2, weights), rtol=1e-3, atol=1e-4)


def test_bpe_dropout_cuts_as_often_as_subword_nmts():
    merges = [("a", "b"), ("c", "d</w>"), ("ab", "cd</w>")]
    subwords = Subwords(["#version: 0.2", *map(" ".join, merges)])
    words = [f"{n}abcd" for n in range(100)] * 20
    ours = len(subwords.cut_with_dropout(words, 0.3, random.Random(1)))
    random.seed(1)
    ranks = {pair: rank for rank, pair in enumerate(merges)}
    cut = (apply_bpe.encode(w, ranks, {}, None, "@@", (0, 2), {}, dropout=0.3) for w in words)
    assert ours == pytest.approx(sum(map(len, cut)), rel=0.02)
    assert ours > 1.2 * len(subwords.cut(words))


@pytest.mark.parametrize("options", [{"bpe_dropout": 0.1, "no_copy": True}, {}])
def test_each_epoch_has_other_examples_and_the_same_epoch_the_same(sample_data, options):
    def epoch(number, workers=0):
        task = task_for(sample_data, None, None)
        vars(task.cfg).update(options)
        task.load_dataset("train", epoch=1)
        batches = task.get_batch_iterator(task.dataset("train"), 4000, num_workers=workers)
        for _ in range(number):
            found = {
                index: task.src_dict.string(row[row != PAD])
                for batch in batches.next_epoch_itr()
                for index, row in zip(
                    batch["id"].tolist(), batch["net_input"]["src_tokens"], strict=True
                )
            }
        return task, found

    (task, first), (_, second) = epoch(1), epoch(2)
    assert epoch(2, workers=1)[1] == second
    assert Counter(first[index] == second[index] for index in first)[False] > 150
    if options:
        plain = task.dataset("train").src
        for index, pieces in first.items():
            assert pieces.replace("@@ ", "") == task.src_dict.string(plain[index], "@@ ")


def test_an_unknown_word_stays_one_token_when_a_pair_is_rewritten(sample_data):
    task = task_for(sample_data, None, None)
    task.load_dataset("train", epoch=1)
    dataset, unknown = task.dataset("train"), task.src_dict.unk()
    samples = [dataset[index] for index in range(100)]
    for sample in samples:
        sample["target"] = F.pad(sample["target"], (1, 0), value=unknown)
    targets = dataset.collater(samples)["target"]
    assert (targets == unknown).sum(1).tolist() == [1] * 100
    assert "␛number" in task.tgt_dict.string(targets)
