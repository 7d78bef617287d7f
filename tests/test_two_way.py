"""Right-to-left models, and one direction reranking the other."""

from argparse import Namespace

import pytest
import torch
from commands import lines
from fairseq import checkpoint_utils
from portable import WIDE, export
from torch.testing import assert_close
from toys import EOS, PAD, batch, build, loss_of, sentences, toy_task
from training import LITTLE, train_here

from fairseq_memfusion import InputError, Translator
from fairseq_memfusion.models.presets import ARCHITECTURES
from fairseq_memfusion.plugin.survey import task_for
from fairseq_memfusion.text.dictionary import SPECIALS

pytest_plugins = ["portable"]


def backwards(tokens):
    return torch.cat([tokens[:-1].flip(0), tokens[-1:]])


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_any_architecture_learns_the_reversed_target(arch):
    task, sources, targets = (
        toy_task(annotated=True),
        sentences([5, 2, 3]),
        sentences([3, 6, 0], seed=1),
    )
    plain, turned = build(task, arch), build(task, arch, "--right-to-left")
    for side in False, True:
        sample = batch(task, sources, targets, left_pad_target=side)
        expected = loss_of(plain, batch(task, sources, list(map(backwards, targets))))
        assert_close(loss_of(turned, sample), expected)
        assert not torch.isclose(loss_of(plain, sample), expected)
        scores, target = turned(**sample["net_input"])[0].log_softmax(2), sample["target"]
        assert_close(-scores.gather(2, target[..., None])[target != PAD].sum(), expected)


def test_fairseqs_own_task_is_refused():
    with pytest.raises(InputError, match="backwards"):
        build(toy_task(), "transformer_baseline", "--right-to-left")


@pytest.fixture(scope="module")
def turned_run(run, sample_data):
    flags = "--right-to-left", "--parent", run, "--max-update", 120, "--lr", 0.005, "--no-copy"
    out = run.parent / "turned"
    train_here(sample_data, out, *WIDE, *flags, "--no-valid-bleu", parent=run)
    export(out, "--no-average", "--out", run.parent / "turned_model")
    return out


def generated(data, run, texts, options=(), **search):
    task = task_for(data, None, None, **dict(options))
    models, _ = checkpoint_utils.load_model_ensemble([str(run / "checkpoint_best.pt")], task=task)
    models[0].decoder.make_generation_fast_(need_attn="print_alignment" in search)
    generator = task.build_generator(models, Namespace(max_len_a=2, max_len_b=20, **search))
    for text in texts:
        tokens = task.src_dict.encode_line(task.pipeline.encode(text, "en"), add_if_not_exist=False)
        inputs = {"src_tokens": tokens.long()[None], "src_lengths": torch.tensor([len(tokens)])}
        (beam,) = generator.generate(models, {"net_input": inputs})
        previous = beam[0]["tokens"].roll(1)[None]
        forced = models[0].eval()(**inputs, prev_output_tokens=previous)[0][0].log_softmax(1)
        text = task.pipeline.decode(task.tgt_dict.string(beam[0]["tokens"]))
        yield text, beam[0], forced.gather(1, beam[0]["tokens"][:, None])[:, 0].detach()


def test_every_search_gives_text_in_reading_order(turned_run, sample_data, sources):
    translator = Translator.load(turned_run.parent / "turned_model")
    ours = translator.translate(sources)
    references = lines(sample_data / "raw/test.tgt")
    assert sum(a[0] == b[0] and a[-1] == b[-1] for a, b in zip(ours, references, strict=True)) > 10
    aligned = [found[0] for found in translator.hypotheses(sources[:4], alignments=True)]
    for search in {}, {"print_alignment": "hard"}:  # the second is by fairseq's generator
        found = generated(sample_data, turned_run, sources[:4], **search)
        for (text, hypothesis, forced), expected in zip(found, aligned, strict=True):
            assert text == expected.text and hypothesis["tokens"][-1] == EOS
            assert_close(hypothesis["positional_scores"], forced, atol=1e-3, rtol=0)
            if search:
                assert hypothesis["alignment"] == [(s, t) for t, s in enumerate(expected.alignment)]
    assert [one.text for one in aligned] == ours[:4]


def test_what_would_mix_the_directions_is_refused(turned_run, model, sample_data, tmp_path):
    with pytest.raises(InputError, match="one direction"):
        Translator.load(model, turned_run.parent / "turned_model")
    with pytest.raises(InputError, match="--prefix-size"):
        next(generated(sample_data, turned_run, [""], prefix_size=1))
    with pytest.raises(InputError, match="backwards"):
        export(turned_run, "--format", "fairseq", "--out", tmp_path / "stock")
    with pytest.raises(InputError, match="--right-to-left True"):
        train_here(sample_data, turned_run, "--no-right-to-left")


def test_a_reranker_that_would_spoil_the_search_is_refused(run, model, sample_data, tmp_path):
    flags = "--max-update", 1, "--no-valid-bleu", "--max-target-positions", 100
    train_here(sample_data, tmp_path / "run", *LITTLE, *flags, arch="transformer_baseline")
    export(tmp_path / "run", "--no-average", "--out", tmp_path / "model")
    for copy, cause in (True, "taught to copy"), (False, "--max-target-positions 100"):
        with pytest.raises(InputError, match=cause):
            Translator.load(model, rerank=tmp_path / "model", copy=copy)
        options = {"rerank_with": str(tmp_path / "run/checkpoint_best.pt"), "no_copy": not copy}
        with pytest.raises(InputError, match=cause):
            next(generated(sample_data, run, [""], options))
    with pytest.raises(InputError, match="not a checkpoint"):
        next(generated(sample_data, run, [""], {"rerank_with": str(model / "model.json")}))


def test_reranking_takes_the_mean_of_both_scores(
    turned_run, run, model, translator, sample_data, sources
):
    other = turned_run.parent / "turned_model"
    both = list(Translator.load(model, rerank=other).hypotheses(sources, 5, alignments=True))
    task = task_for(sample_data, None, None)
    paths = [str(folder / "checkpoint_best.pt") for folder in (run, turned_run)]
    models = [m.eval() for m in checkpoint_utils.load_model_ensemble(paths, task=task)[0]]
    for found in both[:3]:
        source, *targets = (
            torch.tensor([*map(task.src_dict.index, pieces), EOS])
            for pieces in (found[0].source_pieces, *(one.target_pieces for one in found))
        )
        assert min(map(min, (t[:-1] for t in targets))) >= len(SPECIALS)
        losses = [
            [loss_of(m, batch(task, [source], [t])).item() / len(t) for m in models]
            for t in targets
        ]
        expected = (-torch.tensor(losses).mean(1)).tolist()
        assert [one.score for one in found] == pytest.approx(sorted(expected)[::-1], abs=1e-3)
    first = list(translator.hypotheses(sources, 5))
    assert [[x.text for x in own] for own in both] != [[x.text for x in own] for own in first]
    by_task = generated(sample_data, run, sources[:3], {"rerank_with": paths[1]})
    for (text, hypothesis, _), found in zip(by_task, both, strict=False):
        assert (text, hypothesis["score"]) == (
            found[0].text,
            pytest.approx(found[0].score, abs=1e-3),
        )
