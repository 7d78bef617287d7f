"""Our beam search against fairseq's generator, in torch and as graphs."""

import math
import random
from argparse import Namespace
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
import torch
from fairseq.distributed import LegacyDistributedDataParallel, ModuleProxyWrapper
from fairseq.sequence_generator import SequenceGenerator
from torch.testing import assert_close
from toys import EOS, NORM_BEFORE, PAD, annotate, batch, build, sentences, toy_task

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.layers import fusion
from fairseq_memfusion.models.presets import ARCHITECTURES
from fairseq_memfusion.plugin.generator import Generator, can_replace
from fairseq_memfusion.search.batches import search
from fairseq_memfusion.search.beam import Settings, Source, beam_search
from fairseq_memfusion.search.engines import Engines
from fairseq_memfusion.search.graphs import FAST_FILES, WEIGHTS_FILE, GraphEngine
from fairseq_memfusion.search.lines import best_combinations
from fairseq_memfusion.search.shortlist import COMMON, FOR_EACH, Shortlist, learn_shortlist
from fairseq_memfusion.search.steps import Steps, TorchEngine
from fairseq_memfusion.search.tracing import _trace, model_files, weights_file

UNTRACED = {"bigru_multichannel", "bigru_pos", "bigru_syntax", "nseq2seq --source-bert made-up"}
VARIANTS = [
    *ARCHITECTURES,
    "nseq2seq --source-bert made-up",
    "nseq2seq --kept-share 0.3 --candidate-words 0",
    "transformer_memgru_cat --memory-residual",
    " ".join(["transformer_memgru_attn --memory-bidirectional --activation-fn gelu", *NORM_BEFORE]),
    "lstm_attention --encoder-bidirectional --reverse-source --share-all-embeddings",
]
LENGTHS = [13, 9, 9, 6, 4, 2, 1]


def ready_to_end(model):
    """Random weights would all run to the limit. These end at many lengths."""
    weight = model.network.output_weight.data
    weight *= 2
    weight[EOS] *= 1.5
    return model


def sources_of(tokens):
    return [
        Source(row.numpy(), {key: grid[0] for key, grid in annotate(row[None]).items()})
        for row in tokens
    ]


def by_fairseq(task, models, tokens, settings):
    """One at a time: in a batch, its limit would come from the longest."""
    generator = SequenceGenerator(
        models,
        task.target_dictionary,
        settings.beam,
        settings.max_len_a,
        settings.max_len_b,
        min_len=settings.min_len,
        len_penalty=settings.length_penalty,
        unk_penalty=settings.unknown_penalty,
    )
    if settings.max_len_a:
        return [generator(batch(task, [row], [row]))[0] for row in tokens]
    sample = batch(task, tokens, tokens)
    return [beam for _, beam in sorted(zip(sample["id"].tolist(), generator(sample), strict=True))]


def assert_same(found, expected, nbest=None):
    for ours, theirs in zip(found, expected, strict=True):
        assert [h.tokens for h in ours] == [h["tokens"].tolist() for h in theirs[:nbest]]
        for one, other in zip(ours, theirs, strict=False):
            assert one.score == pytest.approx(float(other["score"]), abs=1e-4)
            totals = other["positional_scores"].cumsum(0).tolist()
            assert one.totals == pytest.approx(totals, abs=1e-3)


def engines(*models):
    steps = Steps([model.network for model in models], 1024)
    files = model_files(steps)
    return [TorchEngine(steps), *([GraphEngine(files, 2, False)] if len(files) > 1 else [])]


@cache
def baseline():
    task = toy_task(annotated=True)
    model = ready_to_end(build(task, "transformer_baseline", *NORM_BEFORE))
    return task, model, engines(model)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_architecture_gives_fairseqs_tokens(variant):
    task = toy_task(900 if variant.startswith("nseq2seq") else 20, annotated=True)
    model, tokens = ready_to_end(build(task, *variant.split())), sentences(LENGTHS)
    settings = Settings(beam=4, nbest=4, max_len_a=0, max_len_b=19)
    expected, each = by_fairseq(task, [model], tokens, settings), engines(model)
    assert len(each) == (1 if variant in UNTRACED else 2)
    for engine in each:
        assert_same(beam_search(engine, sources_of(tokens), settings), expected)


@pytest.mark.parametrize("seed", range(12))
def test_any_settings_give_fairseqs_tokens_whatever_the_batch(seed):
    rng = random.Random(seed)
    task, model, each = baseline()
    beam = rng.choice([1, 2, 5, 12])
    settings = Settings(
        beam=beam,
        nbest=rng.randint(1, beam),
        max_len_a=rng.choice([0, 0.5, 2]),
        max_len_b=rng.choice([4, 12]),
        min_len=rng.choice([0, 1, 4]),
        length_penalty=rng.choice([0, 0.6, 1, 2]),
        unknown_penalty=rng.choice([0, 0.5, math.inf]),
    )
    tokens = sentences([rng.randint(1, 40) for _ in range(9)], seed=seed)
    expected = by_fairseq(task, [model], tokens, settings)
    for engine in each:
        assert_same(search(engine, sources_of(tokens), settings), expected, settings.nbest)


def test_these_models_end_at_many_lengths():
    found = beam_search(baseline()[2][0], sources_of(sentences(LENGTHS)), Settings(4, 4, 0, 19))
    assert len({len(hypothesis.tokens) for beam in found for hypothesis in beam}) > 5


def test_an_ensemble_of_unlike_models():
    task, tokens = toy_task(annotated=True), sentences(LENGTHS)
    archs = "transformer_memgru_cat", "gru_attention", "nseq2seq"
    models, settings = [ready_to_end(build(task, arch)) for arch in archs], Settings(3, 3, 0, 12)
    expected, (in_torch, as_graphs) = by_fairseq(task, models, tokens, settings), engines(*models)
    for engine in (in_torch, as_graphs):
        assert_same(search(engine, sources_of(tokens), settings), expected)


@pytest.mark.parametrize("arch", ["transformer_memgru_cat", "lstm_attention", "nseq2seq"])
def test_attention_is_fairseqs(arch):
    task, tokens = toy_task(annotated=True), sentences(LENGTHS)
    model, settings = ready_to_end(build(task, arch)), Settings(3, 3, 1, 10)
    model.make_generation_fast_(need_attn=True)
    engine = TorchEngine(Steps([model.network], 1024), wants_attention=True)
    found = search(engine, sources_of(tokens), settings)
    for ours, theirs in zip(found, by_fairseq(task, [model], tokens, settings), strict=True):
        for one, other in zip(ours, theirs, strict=True):
            assert_close(torch.from_numpy(one.attention), other["attention"].T)


def test_the_history_keeps_only_the_keys_that_a_hypothesis_sees():
    engine = baseline()[2][0]
    state, tokens = engine.begin(sources_of(sentences([5]))), np.full((1, 4), 5)
    for _ in range(20):  # all four continue the first
        engine.step(state, tokens, np.zeros_like(tokens), 1)
    engine.keep(state, np.array([0]))
    assert {key.size(1) for key, _ in state[0].history.earlier.values()} == {19 + 4}


@pytest.mark.parametrize(
    "option",
    [
        {"sampling": True},
        {"no_repeat_ngram_size": 2},
        {"print_alignment": "hard"},
        {"temperature": 2.0},
        {"unkpen": -1.0},
        {"diverse_beam_groups": 5},
        {"match_source_len": True},
        {"constraints": "ordered"},
    ],
    ids=str,
)
def test_what_the_search_lacks_is_left_to_fairseq(option):
    task, model, _ = baseline()
    assert can_replace(task.build_generator([model], Namespace(unnormalized=True)))
    assert not can_replace(task.build_generator([model], Namespace(**option)))


def test_a_model_that_is_wrapped_for_several_ranks_is_searched_too():
    task, model, _ = baseline()
    wrapped = ModuleProxyWrapper(LegacyDistributedDataParallel(model, None))
    assert can_replace(task.build_generator([wrapped], Namespace()))


def test_a_least_length_lifts_a_short_sources_limit():
    found = beam_search(baseline()[2][0], sources_of(sentences([1, 20])), Settings(min_len=30))
    assert len(found[0][0].tokens) == 31 <= len(found[1][0].tokens)


@pytest.mark.parametrize("words", [1, 2])
def test_a_box_that_cannot_fill_the_beam_ends_no_hypothesis_for_that(words):
    task, tokens = toy_task(900, annotated=True), sentences(LENGTHS)
    model = build(task, "nseq2seq", "--candidate-words", str(words))
    settings = Settings(5, 1, 0, 30)
    found = beam_search(TorchEngine(Steps([model.network], 1024)), sources_of(tokens), settings)
    assert_same(found, by_fairseq(task, [model], tokens, settings), nbest=1)


def test_stock_models_and_prefixes_are_left_to_fairseq():
    task, model, _ = baseline()
    assert not can_replace(task.build_generator([build(toy_task(), "transformer")], Namespace()))
    ours = Generator(task.build_generator([model], Namespace(max_len_b=5)))
    sample, prefixes = batch(task, *[sentences([3, 2])] * 2), torch.tensor([[7, 8], [9, PAD]])
    found = ours.generate([model], sample, prefix_tokens=prefixes)
    assert (found[0][0]["tokens"][:2].tolist(), found[1][0]["tokens"][0]) == ([7, 8], 9)


def test_graphs_come_with_enough_work_and_follow_the_weights():
    task = toy_task(annotated=True)
    model = build(task, "transformer_baseline", scramble=False)  # its norms are all equal
    sources = sources_of(sentences(LENGTHS))
    steps, settings = Steps([model.network], 1024), Settings(max_len_b=3)
    choice, before = Engines(steps, 1), torch.get_rng_state()
    assert isinstance(choice.choose(10), TorchEngine)
    old = search(choice.choose(500), sources, settings)
    assert torch.equal(torch.get_rng_state(), before)  # or a resumed run would differ
    for weight in model.parameters():
        weight.data.add_(torch.randn_like(weight), alpha=0.3)
    choice.weights_changed()
    assert isinstance(choice.choose(1), GraphEngine)
    each = choice.choose(1), TorchEngine(steps)
    new, expected = ([b[0].tokens for b in search(e, sources, settings)] for e in each)
    assert new == expected != [beam[0].tokens for beam in old]
    model.half()
    assert isinstance(Engines(steps, 1).choose(500), TorchEngine)


def test_a_layer_that_traces_wrongly_stays_in_torch(monkeypatch, caplog):
    def by_number_of_rows(self, g, m, *_):
        return g if len(g) == 6 else m

    monkeypatch.setattr(fusion.MeanFusion, "forward", by_number_of_rows)
    network = build(toy_task(), "transformer_memgru_mean").network
    assert isinstance(Engines(Steps([network], 1024), 1).choose(500), TorchEngine)
    assert "other scores" in caplog.text


def test_weights_that_are_not_finite_are_an_error():
    model = build(toy_task(), "rnn_seq2seq")
    model.network.output_weight.data.fill_(math.nan)
    for engine in engines(model):
        with pytest.raises(InputError, match="no finite score"):
            search(engine, sources_of(sentences([3, 2])), Settings())


@pytest.mark.parametrize("arch", ["transformer_memgru_cat", "lstm_attention"])
def test_int8_over_a_shortlist_is_near_the_exact_scores_of_those_words(arch):
    model, sources = build(toy_task(60), arch), sources_of(sentences([5, 3]))
    by_token = np.arange(64)[:, None] // 2 + 30
    shortlist, steps = Shortlist(np.arange(64) < 12, by_token), Steps([model.network], 1024)
    listed = sorted({*range(12), 30, *(t // 2 + 30 for s in sources for t in s.tokens.tolist())})
    inputs = np.full((2, 1), EOS), np.arange(2)[:, None]
    fast, exact = GraphEngine(model_files(steps, shortlist), 1, True), TorchEngine(steps)
    scores, words, end, _ = fast.step(fast.begin(sources), *inputs, len(listed))
    every, order, *_ = exact.step(exact.begin(sources), *inputs, 64)
    scores, words, every, order = (x[:, 0] for x in (scores, words, every, order))
    expected = torch.tensor(np.take_along_axis(every, order.argsort(1), 1))[:, listed].log_softmax(
        1
    )
    assert np.sort(words).tolist() == [listed] * 2
    found = torch.tensor(np.take_along_axis(scores, words.argsort(1), 1))
    assert 1e-4 < (found - expected).abs().max() < 0.15
    assert end.ravel().tolist() == found[:, EOS].tolist()


def test_a_shortlist_holds_each_tokens_translation_and_its_copy():
    rng, size = np.random.default_rng(0), 3 * COMMON
    translation = 4 + rng.permutation(size - 4)
    sources = [rng.integers(4, size, 8) for _ in range(6000)]
    pairs = [(source, translation[source - 4]) for source in sources]
    symbols = [str(number) for number in range(size)]
    shortlist = Shortlist.from_bytes(learn_shortlist(pairs, symbols, symbols[::-1]).to_bytes())
    for token in range(4, size, 7):
        listed = shortlist.of(np.array([token])).tolist()
        assert {translation[token - 4], size - 1 - token} <= set(listed)
        assert listed[:4] == [0, 1, 2, 3] and len(listed) <= 4 + COMMON + FOR_EACH + 1


@pytest.mark.parametrize("arch", ["transformer_memgru_attn", "lstm_attention", "nseq2seq"])
def test_pruning_gives_the_same_whether_it_skips_work_or_not(arch):
    """In a batch the graphs leave out the pruned, alone the grid narrows, and torch does all."""
    model, sources = ready_to_end(build(toy_task(), arch)), sources_of(sentences(LENGTHS))
    steps, settings = Steps([model.network], 1024), Settings(5, 5, 0, 9, prune=0.1)
    weights = weights_file(steps)
    files = {
        FAST_FILES[k]: graph.SerializeToString()
        for k, graph in _trace(steps, weights, FAST_FILES).items()
    }
    in_float32 = GraphEngine(files | {WEIGHTS_FILE: weights}, 1, fast=True)

    def best(engine, sources, settings=settings):
        return [[h.tokens for h in beam] for beam in beam_search(engine, sources, settings)]

    expected = best(TorchEngine(steps), sources)
    assert best(in_float32, sources) == expected
    assert [best(in_float32, [source])[0] for source in sources] == expected
    assert best(in_float32, sources, replace(settings, prune=None)) != expected
    settings = replace(settings, nbest=1, min_len=9)
    greedy = best(in_float32, sources, replace(settings, prune=None, beam=1))
    assert best(in_float32, sources, replace(settings, prune=1e-5)) == greedy


def test_a_margin_saves_steps_and_a_wide_one_changes_nothing(monkeypatch):
    engine, sources, calls = baseline()[2][1], sources_of(sentences(LENGTHS)), []
    step = engine.step
    monkeypatch.setattr(engine, "step", lambda *a: calls.append(len(a[1])) or step(*a))

    def work(margin):
        calls.clear()
        found = beam_search(engine, sources, replace(Settings(), margin=margin))
        return [beam[0].tokens for beam in found], sum(calls)

    assert work(100.0) == work(None)
    assert work(0.0)[1] < work(None)[1]


@pytest.mark.parametrize("seed", range(5))
def test_the_best_combinations_are_those_of_a_full_listing(seed):
    rng = random.Random(seed)
    scores = [
        sorted((-rng.random() for _ in range(rng.randint(1, 4))), reverse=True) for _ in "abcd"
    ]
    every = [
        (sum(options[pick] for options, pick in zip(scores, picks, strict=True)) / 4, list(picks))
        for picks in product(*(range(len(options)) for options in scores))
    ]
    best = sorted(every, reverse=True)[:5]
    assert best_combinations(scores, 5) == [(pytest.approx(x, abs=1e-12), row) for x, row in best]
