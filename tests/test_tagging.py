"""Part-of-speech multi-task training."""

from itertools import pairwise

import pytest
import torch
from portable import export
from toys import PAD, SMALL, parse
from training import LITTLE, checkpoint, train_here

from fairseq_memfusion import InputError, Translator
from fairseq_memfusion.plugin.criterion import MemfusionCriterion, MemfusionCriterionConfig
from fairseq_memfusion.plugin.survey import task_for
from fairseq_memfusion.text.dictionary import EOS, SPECIALS


def tagging(data, arch, sharing):
    options = {"tagging": sharing, "tagging_first": 3, "tagging_every": 3, "no_copy": True}
    task = task_for(data, None, None, **options)
    model = task.build_model(parse(arch))
    task.load_dataset("train", epoch=1)
    dataset = task.dataset("train")
    return task, model, dataset.collater([dataset[index] for index in range(12)])


def test_the_target_is_a_tag_for_each_word(parsed_data):
    task, _, sample = tagging(parsed_data, "transformer_baseline", "all")
    tags, found = task.annotator.analysis.tags, task.tagging.sample(sample)
    inputs = found["net_input"]
    rows = zip(inputs["src_tokens"], found["target"], inputs["prev_output_tokens"], strict=True)
    for source, target, previous in rows:
        words = task.src_dict.string(source[source != PAD], "@@ ").split()
        expected = ["X" if word.isascii() else "NOUN" for word in words if word[0] not in "␣￭"]
        *own, end = target[target != PAD].tolist()
        assert [tags[tag - len(SPECIALS)] for tag in own] == expected
        assert previous[previous != PAD].tolist() == [EOS, *own] and end == EOS
    assert found["ntokens"] == (found["target"] != PAD).sum()


@pytest.mark.parametrize("arch", ["transformer_memgru_cat", "bigru_attention", "nseq2seq"])
@pytest.mark.parametrize("sharing", ["encoder", "all"])
def test_the_tasks_take_turns_and_share_what_was_asked(parsed_data, arch, sharing):
    task, model, sample = tagging(parsed_data, arch, sharing)
    assert [n for n in range(10) if task.tagging.is_due(n)] == [0, 1, 2, 5, 8]
    criterion = MemfusionCriterion(MemfusionCriterionConfig(sentence_avg=False), task)

    def taught(update):
        model.zero_grad()
        task.tagging.loss(criterion, update, model, sample)[0].backward()
        assert all(weight.grad is not None for weight in model.parameters())  # as DDP needs
        return {name for name, weight in model.named_parameters() if weight.grad.any()}

    by_tags, by_words = taught(0), taught(3)
    assert not any(name.startswith("side_network") for name in by_words)
    assert "side_network.output_weight" in by_tags - by_words
    outer = (
        "network.output_weight",
        "network.box",
        "network.decoder.table",
        "network.decoder.embed",
    )
    shared = {name for name in by_words if name.startswith("network.encoder")}
    if sharing == "all":
        shared = {name for name in by_words if not name.startswith(outer)}
    assert by_tags & by_words == shared


def test_a_run_learns_to_tag_resumes_and_exports_a_plain_model(parsed_data, tmp_path, caplog):
    run, flags = (
        tmp_path / "run",
        ["--tagging", "encoder", "--tagging-first", 40, "--no-valid-bleu"],
    )
    with pytest.raises(InputError, match="lower --tagging-first"):
        train_here(parsed_data, run, *flags, "--max-update", 40)
    train_here(parsed_data, run, *SMALL, *flags, "--max-update", 41, arch="transformer_baseline")
    meters = checkpoint(run)["extra_state"]["metrics"]["default"]
    (tag_loss,) = (state["val"] for _, key, _, state in meters if key == "tag_loss")
    assert tag_loss < 1.2  # bits; guessing among the three that occur would be 1.58
    train_here(parsed_data, run, "--max-update", 42)
    with pytest.raises(InputError, match="--tagging encoder"):
        train_here(parsed_data, run, "--tagging", "all")
    export(run, "--no-average", "--out", tmp_path / "model")
    assert not (tmp_path / "model/analysis.json").exists()
    assert len(Translator.load(tmp_path / "model").translate(["继电器"])) == 1
    assert any(torch.is_tensor(x) for k, x in checkpoint(run)["model"].items() if "side_" in k)


@pytest.mark.parametrize("flags", [["encoder"], ["encoder", "--bf16"], ["all"]])
def test_a_step_leaves_the_other_tasks_own_weights_alone(parsed_data, tmp_path, flags):
    flags = ["--tagging", *flags, "--tagging-first", 1, "--tagging-every", 2, "--max-update", 4]
    flags += ["--save-interval-updates", 1, "--disable-validation", "--warmup-updates", 1]
    train_here(parsed_data, tmp_path, *LITTLE, *flags, arch="transformer_baseline")
    states = [checkpoint(tmp_path, f"1_{update}")["model"] for update in (1, 2, 3)]
    by_words, by_tags = ({k for k in a if not a[k].equal(b[k])} for a, b in pairwise(states))
    assert "side_network.output_weight" in by_tags - by_words
    for owner, its, others in ("side_", by_tags, by_words), ("", by_words, by_tags):
        decoder = {key for key in its if key.startswith(f"{owner}network.decoder.layers")}
        assert decoder and decoder.isdisjoint(others) == ("encoder" in flags)


def test_it_needs_tags_that_the_model_is_not_given(sample_data, parsed_data):
    with pytest.raises(InputError, match="--tagging needs part-of-speech tags"):
        tagging(sample_data, "transformer_baseline", "all")
    with pytest.raises(InputError, match="no use for --tagging"):
        tagging(parsed_data, "bigru_pos", "all")
