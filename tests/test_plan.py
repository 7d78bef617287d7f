"""The fairseq-train command that train.sh works out."""

import shutil
from argparse import Namespace

import pytest
import torch
from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.optim.sgd import SGD
from omegaconf import OmegaConf
from tiny_bert import write_tiny_bert

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.plugin.plan import Plan
from fairseq_memfusion.plugin.schedule import Halving, WarmupHoldDecay, WarmupHoldDecayConfig
from fairseq_memfusion.runs.request import Request


@pytest.fixture
def plan(sample_data, tmp_path):
    def make(*flags, data=sample_data, **request):
        return Plan(Request(data, tmp_path, flags=flags, **request))

    return make


def parsed(plan):
    return options.parse_args_and_arch(options.get_training_parser(), plan.command[1:])


def pretend_trained(plan, updates=7):
    plan.record.save(plan.request.run)
    cfg = OmegaConf.to_container(convert_namespace_to_omegaconf(parsed(plan)))
    plan.data.task.cfg.no_copy = cfg["task"].get("no_copy", False)
    checkpoint = {"cfg": cfg, "task_state": plan.data.task.state_dict()}
    checkpoint["optimizer_history"] = [{"num_updates": updates}]
    torch.save(checkpoint, plan.request.run / "checkpoint_last.pt")


@pytest.mark.parametrize("gpus", [1, 4])
def test_every_gpu_is_used_with_fp16_and_shares_the_batch(plan, monkeypatch, gpus):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    args = parsed(plan(tokens_per_update=4000))
    assert (args.fp16, args.cpu, args.cpu_bf16) == (True, False, False)
    assert args.tokens_per_update == 4000
    assert args.distributed_world_size == gpus
    assert not parsed(plan(fp32=True)).fp16
    on_cpu = parsed(plan("--cpu", tokens_per_update=4000))
    assert (on_cpu.fp16, on_cpu.distributed_world_size) == (False, 1)


def test_the_papers_recipe(plan):
    args = parsed(plan("--cpu", recipe="memory-fusion"))
    assert (args.optimizer, args.batch_size, args.max_update) == ("adam", 64, 25_000)
    assert (args.dropout, args.validate_interval_updates) == (0.1, 1000)
    assert (args.encoder_embed_dim, args.memory_layers) == (512, 6)


def test_the_residual_flow_recipe_halves_every_half_epoch_after_the_fifth(plan):
    flags = ["--cpu", "--required-batch-size-multiple", "1", "--batch-size", "64"]
    args = parsed(plan(*flags, arch="lstm_sutskever", recipe="residual-flow"))
    assert (args.optimizer, args.clip_norm, args.uniform_init) == ("sgd", 5, "0.08")
    assert (args.encoder_layers, args.decoder_hidden_size, args.sentence_avg) == (1, 1000, True)
    schedule = Halving(args, SGD(args, [torch.nn.Parameter(torch.ones(1))]))
    rates = [schedule.step_update(n) for n in range(args.max_update)]  # ten updates an epoch
    assert rates == [0.7] * 50 + [0.7 / 2**halvings for halvings in (1, 2, 3, 4) for _ in range(5)]
    assert parsed(plan("--cpu", arch="lstm_sutskever", recipe="residual-flow")).batch_size == 128


def test_the_n_seq2seq_recipe_stops_early_by_epochs(plan):
    args = parsed(plan("--cpu", arch="nseq2seq", recipe="n-seq2seq"))
    assert (args.lr, args.decoder_layers, args.decoder_hidden_size) == ([0.002], 2, 768)
    assert (args.patience, args.validate_interval, args.validate_interval_updates) == (5, 1, 0)


@pytest.mark.parametrize(
    ("arch", "lacking"),
    [("bigru_pos", "part-of-speech tags"), ("bigru_syntax", "dependency heads")],
)
def test_missing_tags_name_the_options_that_add_them(plan, arch, lacking):
    with pytest.raises(InputError, match=f"{arch} needs {lacking} .* --tagger .* --conllu"):
        plan(arch=arch)


def test_a_run_neither_gains_a_source_bert_nor_reads_its_target_bert_again(plan, tmp_path_factory):
    bert = str(write_tiny_bert(tmp_path_factory.mktemp("bert")))
    pretend_trained(plan("--target-bert", bert, arch="nseq2seq"))
    assert parsed(plan("--target-bert", bert)).target_bert == ""
    with pytest.raises(InputError, match="started with --source-bert ''"):
        plan("--source-bert", bert)


def test_a_memory_that_nothing_reads_is_refused(plan):
    with pytest.raises(InputError, match="--multichannel needs attention"):
        plan("--context", "fixed", arch="bigru_multichannel")


def test_the_users_flags_win_and_unused_ones_of_ours_go(plan):
    flags = "--task translation --criterion cross_entropy --optimizer sgd --lr=0.7"
    args = parsed(plan(*flags.split(), "--no-encoder-normalize-before", "--batch-size", "8"))
    assert (args.lr, args.encoder_normalize_before, args.max_tokens) == ([0.7], False, None)
    assert (args.best_checkpoint_metric, args.maximize_best_checkpoint_metric) == ("loss", False)


def test_the_schedule_ends_with_the_last_epoch(plan):
    flags = "--cpu --max-epoch 3 --batch-size 64 --required-batch-size-multiple 1"
    assert parsed(plan(*flags.split())).max_update == 3 * 10  # 603 pairs


def test_choices_are_made_once(plan, monkeypatch):
    first = plan("--dropout", "0.05", "-s", "zh", "-t", "en")
    pretend_trained(first)
    monkeypatch.setattr("fairseq_memfusion.runs.recipes.choose_size", lambda *_: "base")
    monkeypatch.setattr("fairseq_memfusion.runs.recipes.choose_epochs", lambda *_: 1)
    monkeypatch.setattr("fairseq_memfusion.runs.recipes.choose_tokens_per_update", lambda *_: 99)
    assert (parsed(plan()), plan().resumed.updates) == (parsed(first), 7)
    longer = parsed(plan("--max-update", "90000"))
    assert (longer.max_update, longer.dropout, longer.source_lang) == (90_000, 0.05, "zh")


def test_resuming_as_something_else_is_refused(plan, sample_data, tmp_path, tmp_path_factory):
    pretend_trained(plan())
    with pytest.raises(InputError, match="started with --arch transformer_memgru_cat"):
        plan(arch="transformer_baseline")
    with pytest.raises(InputError, match="started with --encoder-attention-heads 4"):
        plan("--encoder-attention-heads", "8")
    with pytest.raises(InputError, match="--source-lang en"):
        plan("-s", "zh", "-t", "en")
    with pytest.raises(InputError, match="started with --optimizer muon"):
        plan("--optimizer", "adam")
    with pytest.raises(InputError, match="started with --best-checkpoint-metric bleu"):
        plan("--no-valid-bleu")
    with pytest.raises(InputError, match="--reset-optimizer is for a new run"):
        plan("--reset-optimizer")
    other = shutil.copytree(sample_data, tmp_path_factory.mktemp("other") / "data")
    entries = (other / "dict.zh.txt").read_text(encoding="utf-8").splitlines(keepends=True)
    (other / "dict.zh.txt").write_text("".join(entries[::-1]), encoding="utf-8")
    with pytest.raises(InputError, match="other dictionaries"):
        plan(data=other)
    parent = ("--finetune-from-model", str(tmp_path / "checkpoint_last.pt"))
    with pytest.raises(InputError, match="other dictionaries"):
        Plan(Request(other, tmp_path / "child", flags=parent))


@pytest.mark.parametrize("start", ["--finetune-from-model", "--restore-file"])
@pytest.mark.parametrize("setting", ["--memory-residual", "--encoder-attention-heads=8"])
def test_fairseqs_flags_keep_a_setting_that_has_no_weights(plan, tmp_path, start, setting):
    pretend_trained(first := plan(setting))

    def child(*flags):
        flags += start, str(tmp_path / "checkpoint_last.pt")
        return Plan(Request(first.request.data, tmp_path / "child", flags=flags))

    with pytest.raises(InputError, match=f"it has {setting.partition('=')[0]}"):
        child()
    assert parsed(child(setting, "--dropout", "0.3")).dropout == 0.3


def test_flags_that_begin_a_run_are_not_obeyed_again(plan, tmp_path):
    torch.save({}, tmp_path / "parent.pt")
    flags = "--restore-file", str(tmp_path / "parent.pt"), "--reset-optimizer", "--seed", "5"
    first = plan(*flags)
    assert parsed(first).reset_optimizer
    pretend_trained(first)
    for args in map(parsed, (plan(), plan(*flags))):
        assert (args.restore_file, args.reset_optimizer, args.seed) == (
            "checkpoint_last.pt",
            False,
            5,
        )


def test_new_flags_last_only_once_they_have_trained(plan, tmp_path):
    pretend_trained(plan("--max-epoch", "1"))
    longer = plan("--max-update", "5000")
    assert (longer.record.updates, parsed(longer).max_epoch) == (5000, 0)
    longer.record.save(tmp_path)
    assert parsed(plan()).max_epoch == 1
    longer.record.keep_trial_flags()
    longer.record.save(tmp_path)
    assert plan().record.updates == 5000


@pytest.mark.parametrize(("before", "after", "fp32"), [(1, 0, False), (0, 1, False), (1, 1, True)])
def test_a_run_keeps_its_precision_on_other_hardware(plan, monkeypatch, before, after, fp32):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: before)
    pretend_trained(plan(fp32=fp32))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: after)
    assert parsed(plan()).fp16 == bool(before and not fp32)


def test_a_run_with_no_last_checkpoint(plan, tmp_path):
    plan(arch="transformer_baseline").record.save(tmp_path)
    assert parsed(plan()).arch == "transformer_baseline"
    assert parsed(plan(arch="transformer_memgru_gate")).arch == "transformer_memgru_gate"
    (tmp_path / "checkpoint_best.pt").touch()
    with pytest.raises(InputError, match="has checkpoint_best"):
        plan()


@pytest.mark.parametrize(
    ("flags", "step"), [("", 8000), ("--update-freq 8", 2000), ("--max-tokens 1000", 1000)]
)
def test_accumulation_keeps_the_tokens_per_update(plan, flags, step):
    args = parsed(plan("--cpu", *flags.split(), tokens_per_update=16_000))
    ours = step if flags else 8192
    assert (args.tokens_per_update, args.update_freq, args.max_tokens) == (16_000, [1], ours)
    stock = parsed(plan("--task", "translation", *flags.split(), tokens_per_update=16_000))
    assert (stock.max_tokens, stock.update_freq) == (step, [16_000 / step])


@pytest.mark.parametrize("flags", ["--keep-last-epochs 3", "--lr-scheduler reduce_lr_on_plateau"])
def test_flags_that_go_by_epochs_get_a_validation_each_epoch(plan, flags):
    args = parsed(plan(*flags.split()))
    assert (args.validate_interval, args.save_interval, args.save_interval_updates) == (1, 1, 0)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--drop-out 0.1", "does not take --drop-out"),
        ("--tpu", "not supported"),
        ("--memory-efficient-bf16", "Muon needs"),
        ("--memory-efficient-fp16", "Muon needs"),
        ("--dropout lots", "invalid float"),
        ("--dropout 1.5", "--dropout is 1.5"),
        ("--encoder-attention-heads 5", "multiple of --encoder-attention-heads"),
        ("--max-tokens 3", "longest training sentence"),
        ("-s de", "holds en-zh"),
    ],
)
def test_bad_flags_are_named(plan, flags, cause):
    with pytest.raises(InputError, match=cause):
        plan(*flags.split())


def test_warm_up_hold_decay():
    settings = Namespace(lr=[1.0], momentum=0, weight_decay=0)
    optimizer = SGD(settings, [torch.nn.Parameter(torch.ones(1))])
    config = WarmupHoldDecayConfig(warmup_updates=2, decay_share=0.4, max_update=10, lr=[2.0])
    schedule = WarmupHoldDecay(config, optimizer)
    assert [schedule.step_update(n) for n in range(12)] == [1, 2, 2, 2, 2, 2, 2, 1.5, 1, 0.5, 0, 0]
