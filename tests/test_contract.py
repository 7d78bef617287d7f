"""What every registered architecture must do. A new preset is tested with no change here."""

from functools import cache

import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.sequence_generator import SequenceGenerator
from fairseq.trainer import Trainer
from torch.testing import assert_close
from toys import (
    FIRST_WORD,
    NORM_BEFORE,
    PAD,
    annotate,
    batch,
    build,
    configuration,
    logits,
    parse,
    ragged_batch,
    sentences,
    toy_task,
)

from fairseq_memfusion.models.presets import ARCHITECTURES
from fairseq_memfusion.plugin.model import NetworkModel

UNEVEN = ["--decoder-embed-dim", "24", "--decoder-layers", "3", "--memory-layers", "1"]
VARIANTS = [
    *([arch] for arch in ARCHITECTURES),
    *([arch, *NORM_BEFORE] for arch in ARCHITECTURES if arch.startswith("transformer")),
    ["transformer_memgru_cat", "--memory-bidirectional"],
    ["transformer_memgru_gate", "--share-all-embeddings", "--activation-fn", "gelu"],
    ["transformer_memgru_attn", *UNEVEN],
    ["lstm_residual_sutskever", "--decoder-layers", "3", "--share-all-embeddings"],
    [
        "lstm_attention",
        "--encoder-bidirectional",
        "--reverse-source",
        "--decoder-hidden-size",
        "24",
    ],
    ["bigru_multichannel", "--encoder-layers", "1", "--tag-dim", "8"],
    ["nseq2seq", "--source-bert", "made-up", "--kept-share", "0.4"],
    ["nseq2seq", "--no-pruning-attention", "--max-relative-distance", "2"],
    ["nseq2seq", "--no-relative-positions", "--no-candidate-box", "--context", "syntax"],
]
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


@pytest.fixture
def task():
    return toy_task(annotated=True)


@pytest.fixture(params=VARIANTS, ids=" ".join)
def model(request, task):
    box_off = ["--candidate-words", "0"] * (request.param[0] == "nseq2seq")
    return build(task, *request.param, *box_off)


@pytest.fixture(params=[True, False], ids=["training kernels", "inference kernels"])
def either_kernels(request):
    with torch.set_grad_enabled(request.param):
        yield


def test_every_architecture_that_we_register_is_covered():
    ours = {name for name, cls in ARCH_MODEL_REGISTRY.items() if issubclass(cls, NetworkModel)}
    assert {name for name in ours if not name.startswith("memfusion_")} == set(ARCHITECTURES)


def test_no_output_depends_on_a_later_target_token(task, model, either_kernels):
    inputs = batch(task, sentences([5, 3]), sentences([7, 7]))["net_input"]
    before = model(**inputs)[0]
    for position in range(1, 8):
        changed = inputs["prev_output_tokens"].clone()
        changed[:, position] = FIRST_WORD + (changed[:, position] + 1) % 20
        after = model(**inputs | {"prev_output_tokens": changed})[0]
        assert_close(after[:, :position], before[:, :position], **CLOSE)
        assert not torch.allclose(after[:, position], before[:, position], **CLOSE)


@torch.no_grad()
def test_steps_equal_the_full_pass_while_beams_are_reordered(task, model):
    source = ragged_batch(task)["net_input"]["src_tokens"]
    orders = [
        [0, 0, 1, 1, 2, 2, 3, 3],  # two beams a sentence
        [1, 0, 2, 2, 5, 4, 7, 7],  # within each sentence
        [1, 1, 4, 5, 7, 6],  # one sentence finishes
        [5, 0, 0, 3, 1],  # any order at all
        [0, 1, 2, 3, 4],
        [4, 4, 4],
    ]
    rng = torch.Generator().manual_seed(0)
    encoded, state = model.encoder(source, **annotate(source)), {}
    tokens = torch.full((len(source), 1), task.target_dictionary.eos())
    for order in map(torch.tensor, orders):
        source, tokens = source[order], tokens[order]
        encoded = model.encoder.reorder_encoder_out(encoded, order)
        model.decoder.reorder_incremental_state_scripting(state, order)
        stepped = model.decoder(tokens, encoded, incremental_state=state)[0]
        full = logits(model, source, tokens)
        assert_close(stepped[:, -1], full[:, -1], **CLOSE)
        assert_close(model.decoder(tokens, encoded)[0], full, **CLOSE)
        words = torch.randint(FIRST_WORD, FIRST_WORD + 20, (len(order), 1), generator=rng)
        tokens = torch.cat([tokens, words], dim=1)


@pytest.mark.parametrize("left", [True, False], ids=["left", "right"])
def test_a_sentence_scores_the_same_alone_and_padded(task, model, left, either_kernels):
    sample = ragged_batch(task, left_pad_source=left, left_pad_target=left)
    inputs = sample["net_input"]
    together = model(**inputs)[0]
    rows = zip(inputs["src_tokens"], inputs["prev_output_tokens"], together, strict=True)
    for source, previous, padded in rows:
        alone = logits(model, source[source != PAD][None], previous[previous != PAD][None])
        assert_close(padded[previous != PAD], alone[0], **CLOSE)


def test_every_parameter_gets_a_gradient(task, model):
    sample = ragged_batch(task)
    model.train()(**sample["net_input"], target=sample["target"])[0].backward()
    idle = [name for name, p in model.named_parameters() if p.grad is None or not p.grad.any()]
    assert not idle


@pytest.mark.parametrize("precision", ["float16", "bfloat16", "autocast"])
def test_half_precision_stays_finite_and_near(task, model, precision):
    sample = ragged_batch(task)
    inputs = sample["net_input"] | {"target": sample["target"], "label_smoothing": 0.1}
    exact = model.train()(**inputs)[0]
    if precision != "autocast":
        model.to(getattr(torch, precision))
    with torch.autocast("cpu", torch.bfloat16, enabled=precision == "autocast"):
        loss = model(**inputs)[0]
    loss.backward()
    assert loss.item() == pytest.approx(exact.item(), rel=0.02)
    assert all(p.grad.isfinite().all() for p in model.parameters())
    hypotheses = SequenceGenerator([model], task.target_dictionary, 2, max_len_b=4)(sample)
    assert all(beam[0]["score"].isfinite() for beam in hypotheses)


@cache
def reversal(seed):
    sources = sentences([3, 4, 5, 5] * 8, words=8, seed=seed)
    targets = [torch.cat([s[:-1].flip(0), s[-1:]]) for s in sources]
    return batch(toy_task(words=8, annotated=True), sources, targets)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_it_learns_to_reverse_and_its_checkpoint_reloads(arch, tmp_path):
    # A model that reads backwards must hold the whole sentence before it can give the last word.
    updates, task = 400 if "sutskever" in arch else 200, toy_task(words=8, annotated=True)
    flags = ["--criterion", "memfusion_cross_entropy", "--optimizer", "muon", "--lr", "0.01"]
    flags += ["--lr-scheduler", "warmup_hold_decay", "--warmup-updates", "10"]
    cfg = configuration(arch, *flags, "--max-update", str(updates))
    torch.manual_seed(0)
    model = task.build_model(cfg.model)
    trainer = Trainer(cfg, task, model, task.build_criterion(cfg.criterion))

    trainer.lr_step_begin_epoch(1)
    for seed in range(updates):
        trainer.train_step([reversal(seed)])
    path = str(tmp_path / "checkpoint.pt")
    trainer.consolidate_optimizer()
    trainer.save_checkpoint(path, {"train_iterator": {"epoch": 1}})
    (reloaded,), _ = checkpoint_utils.load_model_ensemble([path], task=task)

    unseen = reversal(seed=10_000)
    beams = SequenceGenerator([reloaded], task.target_dictionary, 2, max_len_b=8)(unseen)
    pairs = zip(beams, unseen["target"], strict=True)
    assert sum(torch.equal(beam[0]["tokens"], right[right != PAD]) for beam, right in pairs) >= 28
    inputs = unseen["net_input"]
    assert torch.equal(reloaded(**inputs)[0], model.eval()(**inputs)[0])


def test_key_word_counts_come_from_the_checkpoint_and_not_from_new_data(task):
    trained = build(task, "transformer_key_fusion").state_dict()
    task.datasets["train"] = None
    model = task.build_model(parse("transformer_key_fusion"))
    model.load_state_dict(trained)
    model.train()(**ragged_batch(task)["net_input"])
    counts = model.network.encoder.memory.document_counts
    assert counts[task.source_dictionary.eos()] == 29  # once in each training sentence
