"""Attention heads: their importance, their removal, masking in training, and leading a search."""

import json
import logging

import pytest
import torch
from commands import lines
from torch.testing import assert_close
from toys import PAD, batch, build, loss_of, parse, ragged_batch, sentences, toy_task

from fairseq_memfusion import InputError, Translator
from fairseq_memfusion.cli import heads as heads_command
from fairseq_memfusion.evaluation.diversity import pairwise_bleu
from fairseq_memfusion.evaluation.scores import Scorer
from fairseq_memfusion.layers.attention import CrossAttention
from fairseq_memfusion.layers.layout import Layout
from fairseq_memfusion.models.heads import Heads, led_by_each_head
from fairseq_memfusion.plugin.criterion import MemfusionCriterion, MemfusionCriterionConfig
from fairseq_memfusion.plugin.survey import task_for

pytest_plugins = ["portable"]


@pytest.mark.parametrize("arch", ["transformer_memgru_attn", "transformer_key_fusion", "nseq2seq"])
def test_importance_agrees_with_finite_differences_of_each_sentences_loss(arch):
    task, sources, targets = toy_task(annotated=True), sentences([5, 2]), sentences([3, 6], seed=1)
    model = build(task, arch).double()
    heads, both = Heads(model.network), batch(task, sources, targets)
    alone = [batch(task, [s], [t]) for s, t in zip(sources, targets, strict=True)]
    found = heads.importance(lambda: loss_of(model, both), 2)

    @torch.no_grad()
    def losses(head, scale):
        mask = torch.ones(len(heads), dtype=torch.float64)
        mask[head] = scale
        with heads.removed(mask):  # which scales the weights, and uses no hook
            return torch.stack([loss_of(model, one) for one in alone])

    chosen = range(0, len(heads), 3)
    slopes = torch.stack([(losses(h, 1 + 1e-5) - losses(h, 1 - 1e-5)) / 2e-5 for h in chosen])
    assert_close(found[chosen].double(), slopes.abs().sum(1), rtol=1e-3, atol=1e-5)
    assert (slopes.prod(1) < 0).any()  # so that a batch's own gradient would differ


def test_a_model_with_no_heads_is_refused():
    network = build(toy_task(), "lstm_attention").network
    for use in Heads, led_by_each_head:
        with pytest.raises(InputError, match="no attention heads"):
            use(network)


def heads_without_gradient(task, model, sample, update):
    model.zero_grad()
    criterion = MemfusionCriterion(MemfusionCriterionConfig(sentence_avg=False), task)
    optimizer = type("Plain", (), {"backward": staticmethod(torch.Tensor.backward)})
    task.train_step(sample, model, criterion, optimizer, update)
    return {
        index
        for index, (block, head) in enumerate(Heads(model.network).names)
        if not model.network.get_parameter(f"{block}.attention.out.weight")
        .grad.chunk(4, 1)[head]
        .any()
    }


@pytest.mark.parametrize("by", ["random", "importance"])
def test_an_update_does_without_its_masked_heads(sample_data, by):
    task = task_for(sample_data, None, None, mask_heads=0.125, mask_heads_by=by)
    model, sample = task.build_model(parse("transformer_baseline")), ragged_batch(toy_task())
    before = loss_of(model, sample)
    importance = Heads(model.network).importance(lambda: loss_of(model, sample), 4)
    first, second, again = (heads_without_gradient(task, model, sample, n) for n in (0, 1, 0))
    assert len(first) == len(second) == 3 and first == again
    if by == "importance":
        assert first == second == set(importance.topk(3).indices.tolist())
    else:
        assert first != second
        task.cfg.example_seed += 1
        other = task.build_model(parse("transformer_baseline"))
        assert heads_without_gradient(task, other, sample, 0) != first
    assert loss_of(model, sample) == before  # validation has all heads


def test_every_head_of_the_last_block_looks_where_the_leader_does():
    network = build(toy_task(), "transformer_memgru_cat").network
    name, x, memory = "decoder.layers.1.source_attention.attention", *torch.randn(2, 5, 32)
    block, layout = network.get_submodule(name), Layout(torch.ones(1, 5) != PAD - 1)
    query, (key, value) = block.query(x), block.key_value(memory).chunk(2, 1)
    for head, led in enumerate(led_by_each_head(network)):
        own = slice(8 * head, 8 * head + 8)
        weights = (query[:, own] @ key[:, own].T / 8**0.5).softmax(1)
        theirs = led.get_submodule(name)
        assert isinstance(theirs, CrossAttention) and led.output_weight is network.output_weight
        assert_close(theirs(x, layout, theirs.keys(memory, layout)), block.out(weights @ value))


def test_diverse_lists_begin_with_the_best_and_hold_the_models_own_scores(
    model, translator, sources
):
    lists = list(Translator.load(model, diverse=True).hypotheses([*sources, ""], 5))
    assert [own[0].text for own in lists] == [*translator.translate(sources), ""]
    assert sum(map(len, lists)) > len(lists) + 3
    for own, beam in zip(lists, translator.hypotheses(sources, 30), strict=False):
        scores = {one.text: one.score for one in beam[::-1]}
        assert all(scores.get(x.text, x.score) == pytest.approx(x.score, abs=1e-3) for x in own)


def test_pairwise_bleu_is_of_each_translation_against_each_other():
    import sacrebleu

    a, b, c = "the relay trips at once", "the relay trips at night", "a fuse blows at once now"
    expected = sacrebleu.corpus_bleu([a, b, a, c], [[b, a, c, a]]).score
    assert pairwise_bleu([[a, b], [c], [a, c]], Scorer("en")) == round(expected, 2)
    assert pairwise_bleu([[a]], Scorer("en")) is None


def test_the_command_ranks_all_heads_and_the_important_ones_matter(
    run, sample_data, model, tmp_path
):
    try:
        heads_command.main([str(run), "--steps", "4", "--out", str(tmp_path)])
    finally:
        logging.disable(logging.NOTSET)
    report = json.loads((tmp_path / "heads.json").read_text())
    ranked = [head["importance"] for head in report["heads"]]
    assert len(ranked) == 24 and ranked == sorted(ranked, reverse=True)
    hyps = Translator.load(model, split=False).translate(lines(sample_data / "raw/valid.src"))
    bleu = Scorer("zh").score(hyps, lines(sample_data / "raw/valid.tgt"))["bleu"]
    whole, quarter, *_, none = report["removal"]
    assert whole["most_important_first"] == pytest.approx(bleu, abs=0.01)
    assert quarter["most_important_first"] + 10 < quarter["least_important_first"]
    assert none["removed"] == 24 and none["least_important_first"] < 10
    assert 0 < report["n_best"]["heads"]["pairwise_bleu"] < 100
    assert (tmp_path / "heads.png").read_bytes().startswith(b"\x89PNG")
