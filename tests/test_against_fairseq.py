"""Our baseline and our loss against fairseq's own."""

import pytest
import torch
from fairseq.sequence_generator import SequenceGenerator
from torch.testing import assert_close
from toys import NORM_BEFORE, PAD, batch, build, configuration, ragged_batch, sentences, toy_task

from fairseq_memfusion.plugin.stock import stock_names


def from_stock(name, tensors):
    return torch.cat([tensors[part] for part in stock_names(name.removeprefix("network."))])


def twins(task, *flags):
    stock, ours = build(task, "transformer", *flags), build(task, "transformer_baseline", *flags)
    assert sum(p.numel() for p in ours.parameters()) == sum(p.numel() for p in stock.parameters())
    for name, parameter in ours.named_parameters():
        parameter.data.copy_(from_stock(name, stock.state_dict()))
    return stock, ours


def criterion(task, name, *flags):
    cfg = configuration("transformer_baseline", "--criterion", name, *flags)
    return task.build_criterion(cfg.criterion)


@pytest.mark.parametrize("left", [True, False])
@pytest.mark.parametrize(
    "flags", [[], NORM_BEFORE, ["--share-all-embeddings", "--activation-fn", "gelu"]]
)
def test_same_logits_as_the_stock_transformer(flags, left):
    task = toy_task()
    stock, ours = twins(task, *flags)
    sample = ragged_batch(task, left_pad_source=left)
    real, inputs = sample["target"] != PAD, sample["net_input"]
    assert_close(ours(**inputs)[0][real], stock(**inputs)[0][real], atol=2e-5, rtol=1e-5)


def test_same_beams_and_attention_as_the_stock_transformer():
    task = toy_task()
    results = []
    for model in twins(task):
        model.make_generation_fast_(need_attn=True)
        generator = SequenceGenerator([model], task.target_dictionary, 3, max_len_b=9)
        results.append([hypo for beam in generator(ragged_batch(task)) for hypo in beam])
    for theirs, ours in zip(*results, strict=True):
        for key in ("tokens", "score", "attention"):
            assert_close(ours[key], theirs[key], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "flags",
    [
        ["--label-smoothing", "0"],
        ["--label-smoothing", "0.1"],
        ["--label-smoothing", "0.3", "--sentence-avg", "--ignore-prefix-size", "1"],
        ["--label-smoothing", "0.1", "--report-accuracy"],
    ],
)
def test_same_loss_and_gradients_as_stock_training(flags):
    task = toy_task(words=300)
    stock, ours = twins(task, "--share-all-embeddings")
    # Enough rows for several chunks of the loss, and lengths on both sides of each kernel's limits.
    lengths = [1, 3, 7, 20, 33, 60] * 12
    sample = batch(task, sentences(lengths, 300), sentences(lengths[::-1], 300, seed=1))
    expected = criterion(task, "label_smoothed_cross_entropy", *flags)(stock.train(), sample)
    found = criterion(task, "memfusion_cross_entropy", *flags)(ours.train(), sample)
    assert found[1] == expected[1]
    assert_close(found[2], expected[2], rtol=1e-5, atol=0)
    for loss, size, _ in (expected, found):
        (loss * 3 / size).backward()
    gradients = {name: p.grad for name, p in stock.named_parameters(remove_duplicate=False)}
    for name, parameter in ours.named_parameters():
        assert_close(parameter.grad, from_stock(name, gradients), atol=1e-4, rtol=1e-3, msg=name)
