"""What must hold on a GPU. With none, the CPU stands in and is made to take the GPU's branches."""

import copy
import math
from contextlib import contextmanager, nullcontext
from functools import cache
from unittest import mock

import pytest
import torch
from fairseq.sequence_generator import SequenceGenerator
from fairseq.trainer import Trainer
from fairseq.utils import apply_to_sample
from torch.testing import assert_close
from toys import EOS, PAD, batch, build, configuration, logits, ragged_batch, sentences, toy_task

from fairseq_memfusion.layers.loss import smoothed_cross_entropy
from fairseq_memfusion.layers.muon import Muon
from fairseq_memfusion.models.presets import ARCHITECTURES
from fairseq_memfusion.plugin.generator import Generator

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# The greatest error in the loss and in the gradient, as shares of their sizes. cuDNN's float32 is
# TF32, which is as coarse as fp16.
ERRORS = {
    torch.float32: (1e-3, 1e-2) if DEVICE == "cuda" else (1e-5, 1e-4),
    torch.float16: (2e-3, 2e-2),
    torch.bfloat16: (2e-2, 1e-1),
}
VARIANTS = [*ARCHITECTURES, "nseq2seq --source-bert made-up --candidate-words 0"]


def as_a_gpu():
    return nullcontext() if DEVICE == "cuda" else mock.patch.object(torch.Tensor, "is_cpu", False)


@contextmanager
def no_waiting():
    """test_host_sync.py checks the same with no GPU."""
    set_mode = torch.cuda.set_sync_debug_mode if DEVICE == "cuda" else lambda mode: None
    set_mode("error")
    try:
        yield
    finally:
        set_mode("default")


def moved(sample, dtype):
    return apply_to_sample(lambda x: x.to(DEVICE, dtype if x.is_floating_point() else None), sample)


def learn(model, sample):
    """The loss, and all its gradients as one vector."""
    model.train().zero_grad()
    loss, _ = model(**sample["net_input"], target=sample["target"], label_smoothing=0.1)
    loss.backward()
    return loss.detach(), torch.cat([p.grad.flatten() for p in model.parameters()]).float()


def error(found, expected):
    return float((found.cpu() - expected).norm() / expected.norm())


@cache
def on_the_cpu(variant):
    task = toy_task(annotated=True)
    # Rounding can switch a ReLU, and one switch is much of so small a model's gradient.
    smooth = ["--activation-fn", "gelu"] if variant.startswith("transformer") else []
    model = build(task, *variant.split(), *smooth)
    sample = batch(task, sentences([17, 6, 1]), sentences([4, 8, 1], seed=1))
    return task, model, sample, learn(model, sample)


def copy_of(model, dtype):
    return copy.deepcopy(model).to(dtype).to(DEVICE)


@pytest.mark.parametrize("dtype", ERRORS, ids=str)
@pytest.mark.parametrize("variant", VARIANTS)
def test_learns_and_translates_as_the_cpu_does_in_float32(variant, dtype):
    task, original, sample, expected = on_the_cpu(variant)
    model, on_device = copy_of(original, dtype), moved(sample, dtype)
    with as_a_gpu():
        for found, right, most in zip(
            learn(model, on_device), expected, ERRORS[dtype], strict=True
        ):
            assert error(found, right) < most
        generator = SequenceGenerator([model], task.target_dictionary, beam_size=2, max_len_b=3)
        best = [
            beam[0]
            for search in (generator, Generator(generator))
            for beam in search.generate([model], on_device)
        ]
    assert all(found["score"].isfinite() for found in best)
    if not model.network.words_a_step:  # a box only estimates its scores
        tokens = torch.nn.utils.rnn.pad_sequence([b["tokens"].cpu() for b in best], True, PAD)
        previous = torch.nn.functional.pad(tokens[:, :-1], (1, 0), value=EOS)
        with torch.no_grad():
            sources = sample["net_input"]["src_tokens"].repeat(2, 1)
            scores = logits(original.eval(), sources, previous)
        scores = scores.log_softmax(2).gather(2, tokens[..., None])[..., 0][tokens != PAD]
        found = torch.cat([b["positional_scores"].cpu() for b in best])
        assert error(found, scores) < ERRORS[dtype][1]


@pytest.mark.parametrize("variant", VARIANTS if DEVICE == "cuda" else VARIANTS[:1])
def test_never_waits_for_the_device(variant):
    _, original, sample, _ = on_the_cpu(variant)
    half, full = copy_of(original, torch.float16), copy_of(original, torch.float32)
    samples = moved(sample, torch.float16), moved(sample, torch.float32)
    matrices = full.network.hidden_matrices()
    others = [p for p in full.parameters() if all(p is not matrix for matrix in matrices)]
    optimizer, before = Muon(matrices, others, lr=0.01), matrices[0].clone()
    with as_a_gpu():
        for guard in (nullcontext, no_waiting):  # the first pass sets up cuBLAS and cuDNN
            with guard():
                learn(half, samples[0]), learn(full, samples[1]), optimizer.step()
    assert not torch.equal(matrices[0], before)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("case", ["unsure", "sure", "long"])
def test_loss_in_half_precision(case, dtype):
    """Probabilities that underflow, a target that cancels nearly all of its probability, and a
    sum over rows that fits fp16 only under a small loss scale."""
    rows, words, size, eps, scale = {
        "unsure": (16, 50_000, 1, 0.1, 128),
        "sure": (512, 40, 12, 0.0, 128),
        "long": (8192, 40, 1, 0.1, 1 / 64),
    }[case]
    torch.manual_seed(0)
    target, counted = torch.randint(2, (rows,)), torch.rand(rows) < 0.9
    weight = torch.nn.functional.normalize(torch.randn(words, 16))
    x = size * weight[target] + 0.1 * torch.randn(rows, 16)
    if case == "long":
        x[:, 0], weight[:, 0] = 40, 0
    x, weight = (part.to(DEVICE, dtype).requires_grad_() for part in (x, weight))
    loss, nll = smoothed_cross_entropy(x, weight, target.to(DEVICE), counted.to(DEVICE), eps)
    found = torch.autograd.grad(loss * scale, [x, weight])

    x, weight = (part.detach().cpu().double().requires_grad_() for part in (x, weight))
    logits, target = (x @ weight.T)[counted], target[counted]
    right_loss, right_nll = (
        torch.nn.functional.cross_entropy(logits, target, reduction="sum", label_smoothing=share)
        for share in (eps * words / (words - 1), 0.0)
    )
    expected = torch.autograd.grad(right_loss * scale, [x, weight])
    most = 4 * torch.finfo(dtype).eps
    assert error(loss.detach(), right_loss.detach()) < most > error(nll, right_nll.detach())
    assert error(found[0], expected[0]) < most > error(found[1], expected[1])
    assert error(found[1][2:], expected[1][2:]) < most  # words that are never the target


def test_muon_steps_as_on_the_cpu():
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in [(48, 16), (16, 48), (48, 16), (24, 24), (16,)]]
    gradients, steps = [torch.randn_like(x) for x in start], []
    for device, branches in (("cpu", nullcontext), (DEVICE, as_a_gpu)):
        params = [torch.nn.Parameter(x.to(device, copy=True)) for x in start]
        for p, gradient in zip(params, gradients, strict=True):
            p.grad = gradient.to(device, copy=True)
        with branches():
            Muon(params[:4], params[4:], lr=1.0, weight_decay=0.1).step()
        steps.append([p.detach().cpu() - x for p, x in zip(params, start, strict=True)])
    assert_close(*steps, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("optimizer", ["muon", "adam"])
def test_an_overflow_costs_one_batch_and_halves_the_scale(optimizer):
    flags = f"--fp16 --fp16-init-scale 65536 --optimizer {optimizer} --lr 0.01"
    flags += " --criterion memfusion_cross_entropy --distributed-world-size 1"
    cfg, task = configuration("transformer_memgru_cat", *flags.split()), toy_task()
    torch.manual_seed(0)
    trainer = Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))
    before = copy.deepcopy(trainer.model.state_dict())
    assert trainer.train_step([ragged_batch(task)]) is None
    assert_close(trainer.model.state_dict(), before, atol=0, rtol=0)
    assert trainer.optimizer.scaler.loss_scale == 32768
    logs = [log for _ in range(9) if (log := trainer.train_step([ragged_batch(task)]))]
    assert math.isfinite(logs[0]["loss"]) and logs[-1]["loss"] < logs[0]["loss"]
    assert torch.Tensor.cuda is not torch.Tensor.cpu
