"""The pruning and the candidate box: what they compute, and the work that they skip."""

import math
from argparse import Namespace

import pytest
import torch
import torch.nn.functional as F
from fairseq.sequence_generator import SequenceGenerator
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode
from toys import EOS, PAD, build, configuration, ragged_batch, toy_task

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.layers.candidate_box import best_columns
from fairseq_memfusion.layers.layout import Hypotheses
from fairseq_memfusion.models.network import Annotations
from fairseq_memfusion.plugin.generator import Generator


@pytest.fixture
def task():
    return toy_task(words=900)


def first_step(model, source, wants_attention=False):
    state = model.network.start(model.network.encode(source, Annotations()))
    state.wants_attention = wants_attention
    tokens = torch.full((len(source), 1), EOS)
    return model.network.step(tokens, Hypotheses(tokens), state), state


@pytest.mark.parametrize("columns", [3, 10, 640, 704, 777, 30_000])
def test_the_quick_search_for_the_best_words_is_exact(columns):
    scores = torch.randn(20, columns, generator=torch.Generator().manual_seed(0))
    scores[0, -12:] += 9  # in the columns that fill no block
    scores[1, :: max(1, columns // 64)] += 9  # all in one block
    expected = scores.topk(min(10, columns)).indices.sort().values
    assert torch.equal(best_columns(scores, min(10, columns))[0].sort().values, expected)


@pytest.mark.parametrize(("columns", "tolerance"), [(300, 1e-4), (30_000, 0.02)])
def test_the_odds_give_the_probability_of_the_best_words(columns, tolerance):
    ranks = torch.rand(20, columns, generator=torch.Generator().manual_seed(0)).argsort(1) + 3
    scores = -2 * ranks.log()  # a long tail, as of words
    expected = scores.softmax(1).topk(10).values.sum(1, keepdim=True)
    assert_close((-best_columns(scores, 10)[1]).sigmoid(), expected, atol=tolerance, rtol=0)


@torch.no_grad()
def test_the_box_holds_the_scorers_best_with_their_full_logits(task):
    source = ragged_batch(task)["net_input"]["src_tokens"]
    model, unboxed = build(task, "nseq2seq"), build(task, "nseq2seq", "--candidate-words", "0")
    logits, state = first_step(model, source)
    words = state.words[:, :10]
    assert_close(logits[:, :10], first_step(unboxed, source)[0].gather(1, words).log_softmax(1))
    proposals = model.train()(source, None, torch.full((4, 1), EOS))[1]["sides"][0][:, 0]
    held = proposals.gather(1, words).sort(descending=True).values
    assert_close(held, proposals.topk(10).values)
    assert (logits.softmax(1)[:, 10] > 0.5).all()  # an untrained box is sure of nothing


@torch.no_grad()
def test_the_box_skips_the_output_layer(task):
    source, work = ragged_batch(task)["net_input"]["src_tokens"], {}
    for words in (0, 10):
        model = build(task, "nseq2seq", "--candidate-words", str(words))
        with FlopCounterMode(display=False) as counter:
            first_step(model, source)
        work[words] = counter.get_total_flops() // 2 // len(source)  # multiply-adds a sentence
    vocabulary, dim, rank = 904, 32, 16
    assert work[10] - work[0] == (2 * dim + vocabulary) * rank + 10 * dim - vocabulary * dim


@pytest.mark.parametrize("share", [0.3, 0.5, 1])
@torch.no_grad()
def test_the_decoder_gets_keys_for_only_the_most_important_tokens(task, share):
    model = build(task, "nseq2seq", "--kept-share", str(share))
    source, pruning = ragged_batch(task)["net_input"]["src_tokens"], model.network.encoder.pruning
    whole, pruned = model.network.encode(source, Annotations()).memories
    _, state = first_step(model, source, wants_attention=True)
    assert state.pruned_keys.key.size(1) == math.ceil(10 * share)
    for i, real in enumerate(source != PAD):
        x = pruning.norm(whole.layout.unpack(whole.rows)[i, real])
        best = (x @ pruning.importance + pruning.bias).sigmoid().topk(math.ceil(len(x) * share))
        kept = pruned.layout.unpack(pruned.rows)[i, pruned.layout.mask[i]]
        assert_close(kept, x[best.indices] * best.values[:, None])
        assert state.attention[i, real].nonzero()[:, 0].tolist() == sorted(best.indices.tolist())
    assert_close(state.attention.sum(1), torch.ones(4))


@pytest.mark.parametrize(
    "criterion", ["memfusion_cross_entropy", "label_smoothed_cross_entropy", "cross_entropy"]
)
def test_every_criterion_trains_the_scorer_and_reports_the_models_own_loss(task, criterion):
    model, sample = build(task, "nseq2seq").train(), ragged_batch(task)
    criterion = task.build_criterion(configuration("nseq2seq", "--criterion", criterion).criterion)
    loss = criterion(model, sample)[0]
    logits, extra = model(**sample["net_input"])
    own, scorers = (
        F.cross_entropy(x.mT, sample["target"], ignore_index=PAD, reduction="sum")
        for x in (logits, extra["sides"][0])
    )
    assert_close(loss, own)
    for name, part in model.network.named_children():
        wanted, weights = scorers if name == "box" else own, list(part.parameters())
        gradients = (torch.autograd.grad(y, weights, retain_graph=True) for y in (loss, wanted))
        assert_close(*gradients, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_the_hit_count_is_of_the_full_softmaxs_best_word():
    task = toy_task()
    model, inputs = build(task, "nseq2seq"), ragged_batch(task)["net_input"]
    logits, extra = model.train()(**inputs)
    real = inputs["prev_output_tokens"] != PAD
    hits = (extra["sides"][0].topk(10).indices == logits.argmax(2, keepdim=True)).any(2)[real]
    assert 0 < model.eval().validation_counts(**inputs)["box_hits"] == hits.sum() < len(hits)


def test_a_search_can_force_words_from_outside_the_box_and_be_wider_than_it(task):
    model, sample = build(task, "nseq2seq", "--candidate-words", "2"), ragged_batch(task)
    generator = SequenceGenerator([model], task.target_dictionary, 5, max_len_b=4)
    for beam in generator(sample, prefix_tokens=torch.tensor([[77]] * 4)):
        assert len(beam) == 5
        assert (beam[0]["tokens"][0], beam[0]["tokens"][-1]) == (77, EOS)
        assert beam[0]["score"].isfinite()


@pytest.mark.parametrize("words", [20, 900], ids=["special symbols in the box", "few in it"])
@pytest.mark.parametrize(
    "search", [{"beam": 1}, {"beam": 5}, {"beam": 6, "min_len": 3, "unkpen": math.inf}], ids=str
)
def test_the_search_over_the_box_alone_is_fairseqs_own(words, search):
    task = toy_task(words)
    model, sample = build(task, "nseq2seq"), ragged_batch(task)
    whole = task.build_generator([model], Namespace(max_len_b=7, **search))
    narrow = Generator(whole).generate([model], sample)
    for expected, found in zip(whole(sample), narrow, strict=True):
        assert [h["tokens"].tolist() for h in found] == [h["tokens"].tolist() for h in expected]
        assert_close([h["score"] for h in found], [h["score"] for h in expected])


def test_a_box_that_holds_every_word_changes_nothing():
    task = toy_task()
    results = []
    for words in ("0", "5000"):
        model = build(task, "nseq2seq", "--candidate-words", words)
        generator = task.build_generator([model], Namespace(max_len_b=7))
        beams = Generator(generator).generate([model], ragged_batch(task))
        results.append([beam[0]["positional_scores"] for beam in beams])
    assert_close(*results)


def test_a_trained_box_can_be_left_out(task):
    unboxed = build(task, "nseq2seq", "--no-candidate-box")
    assert not unboxed.load_state_dict(build(task, "nseq2seq").state_dict()).unexpected_keys


def test_alignments_need_attention(task):
    with pytest.raises(InputError, match="no attention"):
        build(task, "nseq2seq", "--no-pruning-attention").make_generation_fast_(need_attn="hard")
