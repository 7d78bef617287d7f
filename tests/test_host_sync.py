"""An update never makes the host wait for the device, and launches few operations.

The CPU plays the GPU here. Torch's default device becomes "meta" and plays the host, so that a
tensor made without a thought for its device stands out.
"""

from contextlib import ExitStack, contextmanager
from unittest import mock

import pytest
import torch
from fairseq.trainer import Trainer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from toys import build, configuration, ragged_batch, toy_task

from fairseq_memfusion.models.presets import ARCHITECTURES
from fairseq_memfusion.plugin.criterion import MemfusionCriterion, MemfusionCriterionConfig
from fairseq_memfusion.plugin.optimizer import FairseqMuon, MuonConfig

aten = torch.ops.aten
WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
INDEXING = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default}


class Waits(Exception):
    pass


class Watcher(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.launches = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func in INDEXING:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:  # lift_fresh is torch.tensor(), a blocking copy from the host
            waits = WAITING_TAGS & set(func.tags) or func is aten.lift_fresh.default
        if waits:
            raise Waits(func)
        result = func(*args, **(kwargs or {}))
        if any(torch.is_tensor(x) and x.is_meta for x in tree_leaves(result)):
            raise Waits(f"{func} is on the host")
        if not func.is_view:
            self.launches.append(func)
        return result


@contextmanager
def watched():
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(torch.Tensor, "is_cpu", False))
        for name in ("tolist", "numpy", "cpu"):  # these dispatch nothing on a CPU
            stack.enter_context(mock.patch.object(torch.Tensor, name, side_effect=Waits(name)))
        stack.enter_context(torch.device("meta"))
        yield stack.enter_context(Watcher())


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x.nonzero(),
        lambda x: x[x > 0],
        lambda x: x.tolist(),
        lambda x: torch.arange(3),
        lambda x: torch.tensor([1, 2], device=x.device),
    ],
)
def test_the_watcher_sees_each_way_to_wait(mistake):
    x = torch.ones(3)
    with pytest.raises(Waits), watched():
        mistake(x)


@pytest.mark.parametrize("variant", [*ARCHITECTURES, "nseq2seq --source-bert made-up"])
def test_forward_loss_backward_and_optimizer(variant):
    task = toy_task(annotated=True)
    model = build(task, *variant.split(), "--dropout", "0.1", scramble=False).train()
    config = MemfusionCriterionConfig(label_smoothing=0.1, sentence_avg=False)
    criterion, sample = MemfusionCriterion(config, task), ragged_batch(task)
    optimizer = FairseqMuon(MuonConfig(lr=[0.01], adam_betas="(0.9, 0.98)"), [*model.parameters()])
    with watched():
        optimizer.backward(criterion(model, sample)[0])
        optimizer.clip_grad_norm(1.0)
        optimizer.step()


def test_the_fp16_optimizers_launches_do_not_grow_with_the_depth():
    def launches(layers):
        flags = f"--cpu --fp16 --fp16-init-scale 1 --optimizer muon --encoder-layers {layers}"
        cfg, task = configuration("transformer_baseline", *flags.split()), toy_task()
        model, criterion = task.build_model(cfg.model), task.build_criterion(cfg.criterion)
        optimizer = Trainer(cfg, task, model, criterion).optimizer
        for _ in range(2):  # the first makes the optimizer's state
            optimizer.backward(criterion(model, ragged_batch(task))[0])
            with watched() as watcher:
                optimizer.fp32_optimizer.clip_grad_norm(1.0), optimizer.step()
                optimizer.zero_grad()
        return watcher.launches

    assert launches(1) == launches(3)


def test_each_mask_is_made_once_for_all_layers():
    task = toy_task()
    model, sample = build(task, "transformer_baseline"), ragged_batch(task)
    with watched() as watcher:
        model(**sample["net_input"])
    assert watcher.launches.count(aten.masked_fill_.Scalar) == 2  # the source's and the target's
