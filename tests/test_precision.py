"""fairseq's trainer under --fp16 and --bf16, on the CPU."""

import pytest
import torch
from fairseq.optim import FP16Optimizer
from fairseq.trainer import Trainer
from fairseq.utils import clip_grad_norm_
from toys import configuration, parse, ragged_batch, toy_task

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.plugin.compat.precision import SCALE_WINDOW

ARCH = "transformer_baseline"
DTYPES = {"--fp16": torch.float16, "--bf16": torch.bfloat16}


def trainer_for(*flags, optimizer="muon"):
    recipe = f"--cpu --criterion memfusion_cross_entropy --lr 0.01 --optimizer {optimizer}"
    one_layer = "--encoder-layers 1 --decoder-layers 1 --clip-norm 1"
    cfg, task = configuration(ARCH, *recipe.split(), *one_layer.split(), *flags), toy_task()
    torch.manual_seed(0)
    return Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))


def train(trainer, steps):
    return [trainer.train_step([ragged_batch(trainer.task)]) for _ in range(steps)]


def masters(trainer):
    params = trainer.optimizer.fp32_params
    params = params.values() if isinstance(params, dict) else params
    return torch.cat([p.detach().flatten() for p in params])


def weights(trainer):
    return torch.cat([p.detach().flatten() for p in trainer.model.parameters()])


def save(trainer, path, edit=lambda state: None):
    trainer.consolidate_optimizer()
    trainer.save_checkpoint(str(path), {"train_iterator": {"epoch": 1}})
    state = torch.load(path, weights_only=True)
    edit(state)
    torch.save(state, path)
    return str(path)


def test_bf16_is_tpu_mode_only_on_request():
    assert parse(ARCH, "--bf16").bf16 and not parse(ARCH, "--bf16").tpu
    assert parse(ARCH, "--bf16", "--tpu").tpu
    with pytest.raises(InputError, match="only one of"):
        parse(ARCH, "--bf16", "--fp16")


@pytest.mark.parametrize("optimizer", ["muon", "adam", "sgd", "adafactor"])
def test_half_precision_follows_float32(optimizer):
    expected = [log["loss"] for log in train(trainer_for(optimizer=optimizer), 3)]
    for precision, dtype in DTYPES.items():
        half = trainer_for(precision, optimizer=optimizer)
        losses = [log["loss"] for log in train(half, 3)]
        assert losses == pytest.approx(expected, abs=0.03) and losses[-1] < losses[0]
        assert isinstance(half.optimizer, FP16Optimizer)
        assert (half.optimizer.scaler is None) == (precision == "--bf16")
        assert torch.equal(weights(half), masters(half).to(dtype))


def test_cudnn_attention_is_off():
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_muons_clipping_is_fairseqs():
    optimizer = trainer_for().optimizer
    twins = [torch.nn.Parameter(p.detach()) for p in optimizer.params]
    for p, twin in zip(optimizer.params, twins, strict=True):
        p.grad, twin.grad = p.detach().clone(), p.detach().clone()
    assert optimizer.clip_grad_norm(1.0) == clip_grad_norm_(twins, 1.0) > 1
    assert all(torch.equal(p.grad, q.grad) for p, q in zip(optimizer.params, twins, strict=True))


def test_the_scale_window_does_not_depend_on_the_batches_an_update():
    def window(*flags):
        return trainer_for("--fp16", *flags).optimizer.scaler.scale_window

    assert window() == window("--update-freq", "4") == SCALE_WINDOW
    assert window("--fp16-scale-window", "7") == 7


@pytest.mark.parametrize(
    ("precision", "optimizer"), [("--fp16", "muon"), ("--fp16", "adam"), ("--bf16", "muon")]
)
def test_a_resumed_run_ends_as_an_unbroken_one(precision, optimizer, tmp_path):
    flags = precision, "--fp16-scale-window", "3", "--dropout", "0.1"
    unbroken, resumed = (trainer_for(*flags, optimizer=optimizer) for _ in range(2))
    train(unbroken, 2)
    resumed.load_checkpoint(save(unbroken, tmp_path / "last.pt"))
    train(unbroken, 2), train(resumed, 2)
    assert torch.equal(masters(resumed), masters(unbroken))
    if precision == "--fp16":
        assert vars(resumed.optimizer.scaler) == vars(unbroken.optimizer.scaler)


def test_old_and_edited_checkpoints_resume_from_the_models_weights(tmp_path):
    def as_before(state):
        for key in ("master_weights", "scaler_counts"):
            del state["last_optimizer_state"][key]

    def edit_the_model(state):
        state["model"] = {k: x + 1 if x.ndim else x for k, x in state["model"].items()}

    first = trainer_for("--fp16")
    train(first, 1)
    for edit in (as_before, edit_the_model):
        resumed = trainer_for("--fp16")
        resumed.load_checkpoint(save(first, tmp_path / "last.pt", edit))
        assert resumed.get_num_updates() == 1
        assert torch.equal(masters(resumed), weights(resumed).float())
