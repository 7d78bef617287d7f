"""What a run keeps through a stop, a damaged file, a full disk or divergence."""

import errno
import logging
import os
import random
import re
import resource
import shutil
import signal
import sys

import fairseq_cli.train
import pytest
import torch
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer
from torch.testing import assert_close
from training import LITTLE, checkpoint, configuration, train_here, updates, weights

from fairseq_memfusion.errors import InputError, TrainingError
from fairseq_memfusion.plugin.compat.distributed import _exit_code
from fairseq_memfusion.plugin.plan import Plan
from fairseq_memfusion.plugin.recovery import is_whole, recover
from fairseq_memfusion.runs.exits import DIVERGED
from fairseq_memfusion.runs.request import Request

QUICK = [*LITTLE, "--no-valid-bleu", "--log-interval", "1"]
EVERY_FOUR = ["--save-interval-updates", "4", "--validate-interval-updates", "4"]


@pytest.fixture
def train(sample_data, tmp_path):
    def run(*flags, folder=tmp_path, **request):
        train_here(sample_data, folder, *QUICK, *flags, fp32=True, **request)

    return run


@pytest.fixture
def on_update(monkeypatch):
    """Call `action(trainer)` once, just before the step that makes that update."""
    actions, train_step = {}, Trainer.train_step

    def step(trainer, *args):
        actions.pop(trainer.get_num_updates() + 1, lambda _: None)(trainer)
        return train_step(trainer, *args)

    monkeypatch.setattr(Trainer, "train_step", step)
    return actions.__setitem__


def stop(trainer):
    os.kill(os.getpid(), signal.SIGTERM)


def finished(data, run):
    return Plan(Request(data, run)).finished


def exit_codes(error):
    """Of a lone process and of one rank among several, when nothing catches the error."""
    try:
        sys.excepthook(type(error), error, None)
        alone = 1
    except SystemExit as leaving:
        alone = leaving.code
    return alone, _exit_code(error, 1)


def logged(caplog, name):
    return [float(x) for x in re.findall(rf" {name}=([\d.e-]+)", caplog.text)]


@pytest.fixture(autouse=True)
def _log(caplog):
    caplog.set_level(logging.INFO)


@pytest.mark.parametrize("save_interval", [4, 1000])
def test_patience_and_the_best_score_survive(
    train, on_update, sample_data, tmp_path, save_interval
):
    flags = [*EVERY_FOUR, "--max-update", "99", "--patience", "3"]
    flags += ["--save-interval-updates", save_interval]
    flags += ["--maximize-best-checkpoint-metric"]  # a falling loss is then never a gain
    for update in (4, 8, 13):
        on_update(update, stop)
        with pytest.raises(SystemExit, match="143"):
            train(*flags)
        assert (updates(tmp_path), finished(sample_data, tmp_path)) == (update, None)
    train(*flags)
    assert (updates(tmp_path, "best"), updates(tmp_path)) == (4, 16)
    assert "--patience waits longer" in finished(sample_data, tmp_path)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_plateau_schedule_goes_on_where_it_was(train, on_update, tmp_path):
    flags = ["--lr-scheduler", "reduce_lr_on_plateau", "--lr-patience", "1", "--max-epoch", "7"]
    flags += ["--maximize-best-checkpoint-metric", "--batch-size", "208"]  # three an epoch
    train(*flags, folder=tmp_path / "unbroken")
    for update in (6, 11):
        on_update(update, stop)
        with pytest.raises(SystemExit):
            train(*flags)
    train(*flags)
    assert checkpoint(tmp_path)["last_optimizer_state"]["param_groups"][0]["lr"] < 0.0001
    assert_close(weights(tmp_path), weights(tmp_path / "unbroken"), atol=0, rtol=0)
    assert len(list(tmp_path.glob("checkpoint[0-9].pt"))) == 5


def test_a_lower_rate_on_resuming_lowers_a_plateau(train, caplog):
    train("--lr-scheduler", "reduce_lr_on_plateau", "--lr", "0.004", "--max-update", "1")
    train("--lr", "0.001", "--max-update", "2")
    assert logged(caplog, "lr") == [0.004, 0.001]


def test_a_signal_is_answered_before_a_long_validation(train, on_update, monkeypatch, tmp_path):
    def killed(*_):
        raise KeyboardInterrupt

    on_update(4, stop)
    monkeypatch.setattr(Trainer, "valid_step", killed)
    with pytest.raises(KeyboardInterrupt):
        train(*EVERY_FOUR)
    assert updates(tmp_path) == 4


@pytest.fixture
def clock(monkeypatch):
    """Each update takes a minute."""
    monkeypatch.setattr(Trainer, "_local_cumulative_training_time", lambda t: 60 * t._num_updates)


def test_a_budget_ends_the_schedule(train, clock, on_update, caplog, sample_data, tmp_path):
    flags = ["--max-update", "4000", "--stop-time-hours", str(39.5 / 60), "--warmup-updates", "5"]
    on_update(25, stop)
    with pytest.raises(SystemExit):
        train(*flags)
    train(*flags)
    # fairseq logs the next update's rate before the clock has moved.
    by_time = [0.005 * min(1, 2 * (1 - done / 39.5)) for done in range(40)]
    expected = [min(rate, 0.001 * (done + 2)) for done, rate in enumerate(by_time)]
    assert logged(caplog, "lr") == pytest.approx(expected, abs=1e-5)
    assert "--stop-time-hours adds more" in finished(sample_data, tmp_path)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("halving", [0.005] * 10 + [0.0025, 0.00125, 0.000625, 0.0003125]), ("fixed", [0.005] * 14)],
)
def test_a_budget_fits_schedules_that_ignore_max_update(train, clock, caplog, schedule, rates):
    train("--lr-scheduler", schedule, "--max-update", 10**6, "--stop-time-hours", 13.99 / 60)
    assert logged(caplog, "lr") == pytest.approx(rates, abs=1e-6)


def test_a_kill_costs_at_most_ten_minutes(train, clock, on_update, tmp_path):
    on_update(26, lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train()
    assert updates(tmp_path) == 22


def test_a_parents_time_is_not_taken_from_the_budget(train, tmp_path):
    train("--max-update", "1", folder=tmp_path / "parent")
    parent = checkpoint(tmp_path / "parent")
    parent["extra_state"]["previous_training_time"] = 7200
    torch.save(parent, path := tmp_path / "parent/checkpoint_last.pt")
    train("--max-update", "3", "--stop-time-hours", "1", "--finetune-from-model", path)
    assert updates(tmp_path) == 3


def test_other_steps_give_the_same_updates_and_other_batches_resume(train, on_update, tmp_path):
    flags = ["--dropout", "0", "--optimizer", "sgd", "--lr", "0.3", "--max-update", "14"]
    train(*flags, folder=tmp_path / "unbroken")
    on_update(7, stop)
    with pytest.raises(SystemExit):
        train(*flags, "--update-freq", "3")
    train(*flags, "--update-freq", "2")
    assert_close(weights(tmp_path), weights(tmp_path / "unbroken"), atol=1e-5, rtol=1e-4)

    train("--max-update", "30", "--batch-size", "16", folder=tmp_path / "own")  # of 39 an epoch
    train("--max-update", "31", "--batch-size", "64", folder=tmp_path / "own")  # of 11
    assert checkpoint(tmp_path / "own")["extra_state"]["train_iterator"]["iterations_in_epoch"] == 9


def scale_weights(factor):
    return lambda trainer: trainer.get_model().network.decoder.norm.weight.data.mul_(factor)


@pytest.mark.parametrize(
    ("flags", "factor", "symptom"),
    [
        ([], float("nan"), "update 9: its gradients are not finite"),
        (["--fp16"], float("nan"), "not finite.* with --bf16"),
        (["--max-update", "900"], 1e4, "update 59: its loss is far above"),
        (["--max-update", "14"], 1e4, "update 14: its loss is far above"),
    ],
)
def test_divergence_keeps_the_last_good_checkpoint(
    train, on_update, tmp_path, flags, factor, symptom
):
    on_update(10, scale_weights(factor))
    with pytest.raises(TrainingError, match=symptom) as stopped:
        train(*EVERY_FOUR, *flags, tokens_per_update=200)
    assert "checkpoint_last.pt is from before that: run again with a lower" in str(stopped.value)
    assert exit_codes(stopped.value) == (DIVERGED, DIVERGED)
    assert updates(tmp_path) == 8
    assert not (tmp_path / "crash.pt").exists()
    train("--max-update", "12", "--lr", "0.001")
    assert updates(tmp_path) == 12


def test_a_model_that_starts_far_worse_than_guessing_has_not_diverged(
    train, on_update, caplog, tmp_path
):
    on_update(1, scale_weights(30))
    train("--max-update", "3", "--lr", "1e-6")
    assert min(logged(caplog, "nll_loss")) > 40
    assert updates(tmp_path) == 3


def test_an_idle_rank_runs_one_sentence(train, on_update, monkeypatch):
    sizes, step = [], FairseqTask.train_step

    def counting(task, sample, *more, **options):
        sizes.append(len(sample["target"]))
        return step(task, sample, *more, **options)

    on_update(2, lambda trainer: Trainer.train_step(trainer, [{}]))
    monkeypatch.setattr(FairseqTask, "train_step", counting)
    train("--max-update", "2")
    assert sizes[0] > sizes[1] == 1


def test_fairseq_train_refuses_other_words_or_another_architecture(sample_data, tmp_path):
    def fairseq_train(data, arch):
        flags = ["--optimizer", "sgd", "--max-tokens", "500", "--max-update", "1", *LITTLE]
        flags += ["--save-dir", tmp_path / "run", "--num-workers", "0", "--disable-validation"]
        fairseq_cli.train.main(configuration(["", data, "--arch", arch, *flags]))

    fairseq_train(sample_data, "transformer_baseline")
    with pytest.raises(InputError, match="trained with --arch transformer_baseline"):
        fairseq_train(sample_data, "transformer_layerfuse_mean")  # the same shapes
    with pytest.raises(InputError, match=r"last\.pt: another architecture"):
        fairseq_train(sample_data, "transformer_memgru_cat")
    other = shutil.copytree(sample_data, tmp_path / "other")
    entries = (other / "dict.zh.txt").read_bytes().splitlines(keepends=True)
    (other / "dict.zh.txt").write_bytes(b"".join(entries[::-1]))
    with pytest.raises(InputError, match="other dictionaries"):
        fairseq_train(other, "transformer_baseline")


@pytest.mark.parametrize("flag", ["--disable-validation", "--cpu"])
def test_weights_that_have_just_overflowed_are_not_saved(train, tmp_path, flag):
    with pytest.raises(TrainingError, match=r"not finite\. Nothing was saved"):
        train(
            "--optimizer", "sgd", "--lr", "1e38", "--weight-decay", "1e3", "--max-update", 1, flag
        )
    assert not list(tmp_path.glob("*.pt"))


def test_a_batch_that_never_fits_is_not_tried_for_ever(train, monkeypatch):
    def no_memory(*_, **__):
        raise torch.cuda.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("fairseq.tasks.FairseqTask.train_step", no_memory)
    with pytest.raises(TrainingError, match="lower --max-tokens") as stopped:
        train("--disable-validation")
    assert exit_codes(stopped.value) == (1, 1)


def test_a_write_that_fails_leaves_every_checkpoint_whole(train, on_update, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    on_update(7, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1])))
    try:
        with pytest.raises(TrainingError, match=f"_8.pt: {os.strerror(errno.EFBIG)}"):
            train(*EVERY_FOUR)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    names = {path.name for path in tmp_path.iterdir()} - {".lock", "run.json"}
    assert names == {"checkpoint_1_4.pt", "checkpoint_best.pt", "checkpoint_last.pt"}
    assert [updates(tmp_path, name) for name in ("1_4", "best", "last")] == [4, 4, 4]


@pytest.fixture(scope="module")
def saved(sample_data, tmp_path_factory):
    run = tmp_path_factory.mktemp("saved")
    train_here(sample_data, run, *QUICK, *EVERY_FOUR, "--max-update", "12")
    return run


@pytest.fixture
def run(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "run")


@pytest.mark.parametrize("written", [1, 2, 3, 4])
def test_a_save_that_was_cut_short_is_finished(train, on_update, monkeypatch, tmp_path, written):
    replace, count = os.replace, iter(range(99))
    if written > 2:  # a signal's save of two files comes first
        on_update(8, stop)

    def killed_in_the_second_save(source, target):
        if "checkpoint" in str(target) and next(count) == 3 + written:
            os.link(source, tmp_path / ".checkpoint_last.pt.1.partial")
            raise KeyboardInterrupt
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", killed_in_the_second_save)
        train(*EVERY_FOUR)
    assert updates(tmp_path) == (8 if written > 2 else 4)
    assert "the newest whole checkpoint (update 8)" in recover(tmp_path)[-1]
    assert (updates(tmp_path), updates(tmp_path, "best")) == (8, 8)
    assert not list(tmp_path.glob(".*.partial"))
    assert recover(tmp_path) == []


def test_any_damage_to_a_checkpoints_data_is_seen(saved, tmp_path):
    whole, rng, path = (saved / "checkpoint_last.pt").read_bytes(), random.Random(0), tmp_path / "x"
    assert is_whole(saved / "checkpoint_last.pt")
    for cut in (0, *rng.sample(range(len(whole) - 9000), 20)):
        for damaged in (whole[:cut], whole[:cut] + b"\xff" * 4096 + whole[cut + 4096 :]):
            path.write_bytes(damaged)
            assert not is_whole(path)


def test_damaged_checkpoints_are_stepped_around(run):
    for name in ("last", "best", "2_12"):
        os.truncate(run / f"checkpoint_{name}.pt", 1000)
    notes = recover(run)
    assert "checkpoint_last.pt is damaged" in notes[0]
    assert notes[-1].startswith("going on from checkpoint_1_8.pt")
    assert (updates(run), updates(run, "best")) == (8, 8)
    assert (run / "checkpoint_last.damaged").stat().st_size == 1000


def test_a_folder_of_damaged_checkpoints_is_not_trained_over(run):
    for path in run.glob("*.pt"):
        os.truncate(path, 1000)
    with pytest.raises(InputError, match=r"every checkpoint in .* is damaged"):
        recover(run)


def test_an_earlier_checkpoint_that_the_user_put_back_is_used(run):
    shutil.copy(run / "checkpoint_1_4.pt", run / "checkpoint_last.pt")
    assert (recover(run), updates(run), updates(run, "best")) == ([], 4, 12)


def test_a_copied_folder_is_left_as_it_is(run):
    for age, path in enumerate(sorted(run.glob("*.pt"))):
        os.utime(path, (1000 - age, 1000 - age))
    assert (recover(run), updates(run)) == ([], 12)


@pytest.mark.parametrize("switch", ["memory_residual", "right_to_left"])
def test_a_switch_that_an_earlier_version_lacked_stays_off(train, tmp_path, switch):
    train("--max-update", "1")
    saved = checkpoint(tmp_path)
    del saved["cfg"]["model"][switch]
    torch.save(saved, tmp_path / "checkpoint_last.pt")
    flag = "--" + switch.replace("_", "-")
    with pytest.raises(InputError, match=f"{flag} False"):
        train("--max-update", "2", flag)
    train("--max-update", "2")
    assert updates(tmp_path) == 2
