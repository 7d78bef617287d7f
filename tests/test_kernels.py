"""Each hand-written kernel against the torch function that it stands in for."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from fairseq_memfusion.layers import linear as products
from fairseq_memfusion.layers.dot_product import attend
from fairseq_memfusion.layers.dropout import Dropout
from fairseq_memfusion.layers.layout import Layout
from fairseq_memfusion.layers.loss import smoothed_cross_entropy
from fairseq_memfusion.layers.muon import Muon
from fairseq_memfusion.layers.recurrent import GRU


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    random.seed(0)


def assert_same_function(found, expected, inputs, **tolerance):
    assert_close(found, expected, **tolerance)
    direction = torch.randn_like(found)
    gradients = (torch.autograd.grad(y, inputs, direction) for y in (found, expected))
    assert_close(*gradients, **tolerance)


def random_mask(batch, length):
    mask = torch.rand(batch, length) < random.choice([0.3, 0.8, 2])
    mask[range(batch), torch.randint(length, (batch,))] = True
    return mask


def test_rows_hold_every_token_and_lead_back_to_the_grid():
    for _ in range(50):
        mask = random_mask(random.randint(1, 30), random.randint(1, 30))
        layout, grid = Layout(mask), torch.randn(*mask.shape, 3, requires_grad=True)
        rows = layout.pack(grid)
        assert mask.sum() <= len(rows) <= 1.125 * mask.sum()
        assert_same_function(layout.unpack(rows.exp())[mask], grid.exp()[mask], grid)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
@pytest.mark.parametrize("shape", [(300, 64, 256), (300, 256, 64)])
def test_onednn_products(shape, monkeypatch):
    monkeypatch.setattr(products, "onednn_beats_mkl", lambda: True)
    rows, width, out = shape
    inputs = [torch.randn(s, requires_grad=True) for s in ((rows, width), (out, width), out)]
    found = products.linear(*inputs)
    assert "Product" in found.grad_fn.name()
    assert_same_function(found, F.linear(*inputs), inputs, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("keys", [1, 5, 16, 48, 49])
@pytest.mark.parametrize("causal", [False, True])
def test_attention(keys, causal):
    queries = keys if causal else 7
    inputs = [torch.randn(3, n, 16, requires_grad=True) for n in (queries, keys, keys)]
    visible = Layout(random_mask(3, keys)).visible(causal)
    heads = zip(*(x.chunk(2, dim=2) for x in inputs), strict=True)
    expected = torch.cat([F.scaled_dot_product_attention(*h, visible[:, 0]) for h in heads], 2)
    assert_same_function(attend(*inputs, visible, 2, 0.0), expected, inputs)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("dim", [6, 420])
def test_gru_skips_padding_anywhere(dim, reverse):
    gru, mask = GRU(5, dim, reverse).double(), torch.rand(6, 11) < 0.7
    grid = torch.randn(6, 11, 5, dtype=torch.double, requires_grad=True)
    layout, turn = Layout(mask), (lambda x: x.flip(0)) if reverse else (lambda x: x)
    found = layout.unpack(gru(layout.pack(grid), layout))[mask]
    alone = [turn(gru.cell(turn(row[real]))[0]) for row, real in zip(grid, mask, strict=True)]
    assert_same_function(found, torch.cat(alone), [grid, *gru.parameters()])


def test_loss_with_extreme_logits():
    x = (torch.randn(700, 16, dtype=torch.double) * 300).requires_grad_()
    weight = torch.randn(50, 16, dtype=torch.double, requires_grad=True)
    target, counted = torch.randint(50, (700,)), torch.rand(700) < 0.9
    found, nll = smoothed_cross_entropy(x, weight, target, counted, 0.1)
    logits, target = (x @ weight.T)[counted], target[counted]
    # torch spreads its smoothing over the right word too; fairseq over the others.
    expected = F.cross_entropy(logits, target, reduction="sum", label_smoothing=0.1 * 50 / 49)
    assert_close(nll, F.cross_entropy(logits, target, reduction="sum"))
    assert_same_function(found, expected, [x, weight])


def test_dropout_is_unbiased_uncorrelated_and_seeded():
    dropout, ones = Dropout(0.25), torch.ones(400, 128)
    masks = torch.stack([dropout(ones) for _ in range(200)])
    assert_close(masks.unique(), torch.tensor([0, 4 / 3]))
    assert masks.mean().item() == pytest.approx(1, abs=0.005)
    # Each cell is dropped as often as independent draws would drop it.
    assert masks.mean(0).std().item() == pytest.approx((1 / 3 / 200) ** 0.5, rel=0.05)
    assert (masks[:20].flatten(1).corrcoef() - torch.eye(20)).abs().max() < 0.03
    torch.manual_seed(0)
    assert_close(dropout(ones, residual=ones), masks[0] + 1)
    assert torch.equal(dropout.eval()(ones), ones)


def test_optimizer_steps_like_torchs_muon_and_adamw():
    shapes = [(48, 16), (16, 48), (16, 48), (24, 24), (30, 16), (16,)]
    start = [torch.randn(shape) for shape in shapes]
    ours, theirs = ([torch.nn.Parameter(x.clone()) for x in start] for _ in range(2))
    common, adam = {"lr": 0.01, "weight_decay": 0.1}, {"betas": (0.9, 0.98)}
    optimizers = [
        Muon(ours[:4], ours[4:], **common),
        torch.optim.Muon(theirs[:4], adjust_lr_fn="match_rms_adamw", **common),
        torch.optim.AdamW(theirs[4:5], **common, **adam),
        torch.optim.Adam(theirs[5:], lr=0.01, **adam),
    ]
    for _ in range(5):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert_close(ours[4:], theirs[4:])
    for a, b, x in zip(ours[:4], theirs, start, strict=False):  # torch's is in bfloat16
        assert (a - b).norm() < 0.03 * (b - x).norm()
