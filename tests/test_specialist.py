"""From a parent to a fine-tuned model, and its terms and numbers through every command."""

import json
import logging
import re
import shutil

import pytest
import torch
from commands import OURS, call, lines, translations
from conftest import ROOT
from portable import export
from torch.testing import assert_close
from toys import NORM_BEFORE, build, logits, ragged_batch, toy_task
from training import checkpoint, train_here

from fairseq_memfusion import Translator
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.models.inheritance import inherit
from fairseq_memfusion.models.presets import ARCHITECTURES
from fairseq_memfusion.plugin.plan import Plan
from fairseq_memfusion.plugin.survey import task_for
from fairseq_memfusion.runs.request import Request
from fairseq_memfusion.text.pipeline import TextPipeline

pytest_plugins = ["portable"]

WITH_MEMORY = [name for name, preset in ARCHITECTURES.items() if "memory" in preset.settings]
NEW_PAIRS = [(f"Check the solenoid number {n}.", f"检查 {n} 号螺线管。") for n in range(60)]
ODD = ["±0.5%", "1,250.50 kg", "ESP32-S3-WROOM-1", "esp_wifi_start()", "{count}", "%s"]


@pytest.mark.parametrize("arch", WITH_MEMORY)
@pytest.mark.parametrize("norm", [[], NORM_BEFORE])
def test_a_fusion_model_begins_as_its_parent_and_its_memory_can_learn(arch, norm):
    task = toy_task()
    parent, child = build(task, "transformer_baseline", *norm), build(task, arch, *norm)
    for weight in parent.parameters():
        weight.data.add_(torch.randn_like(weight), alpha=0.05)
    inherit(child.network, parent.network, task.src_dict.symbols, task.tgt_dict.symbols)
    sample = ragged_batch(task)
    inputs = sample["net_input"]["src_tokens"], sample["net_input"]["prev_output_tokens"]
    assert_close(logits(child, *inputs), logits(parent, *inputs), atol=1e-4, rtol=1e-4)
    optimizer = torch.optim.SGD(child.parameters(), 0.01)
    for _ in range(2):
        optimizer.zero_grad()
        child(**sample["net_input"], target=sample["target"])[0].backward()
        optimizer.step()
    assert any(w.grad.abs().max() > 1e-6 for w in child.network.encoder.memory.parameters())


def test_a_new_piece_starts_as_the_mean_of_those_that_spell_it():
    old, new = toy_task(20), toy_task(22)
    symbols = [*old.src_dict.symbols, "abc", "☃"]
    symbols[4:7] = "ab@@", "a@@", "c"
    parent, child = (build(task, "nseq2seq").network for task in (old, new))
    inherit(child, parent, symbols, symbols)
    assert_close(child.output_weight[:24], parent.output_weight)
    assert_close(child.output_weight[24], parent.output_weight[[4, 6]].mean(0))


@pytest.fixture(scope="module")
def grown(run, text, tmp_path_factory):
    """New pairs, and all of the parent's. None of the held-out splits is given."""
    folder = tmp_path_factory.mktemp("field")
    (folder / "new.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in NEW_PAIRS), "utf-8")
    flags = "--src", "en", "--tgt", "zh", "--train", folder / "new.tsv", "--mix-parent", 20
    call(ROOT / "preprocess.sh", *flags, "--parent", run, "--out", folder / "data")
    return folder / "data"


@pytest.fixture(scope="module")
def tuned(grown, model):
    flags = "--parent", model, "--max-update", 300, "--lr", 0.005, "--no-valid-bleu"
    run, arch = grown.parent / "run", "transformer_memgru_gate"
    train_here(grown, run, *flags, parent=model, arch=arch, tokens_per_update=512)
    export(run, "--no-average", "--out", grown.parent / "model")
    return run


def test_the_parents_vocabulary_grows_and_its_pairs_are_not_held_out(grown, sample_data):
    old, new = map(TextPipeline.load, (sample_data, grown))
    symbols = list(old.dictionaries["zh"])
    assert list(new.dictionaries["zh"])[: len(symbols)] == symbols
    assert new.codes["en"][: len(old.codes["en"])] == old.codes["en"]
    assert new.encode("solenoid", "en") == "solenoid" != old.encode("solenoid", "en")
    assert "螺" not in old.dictionaries["zh"] and "螺" in new.dictionaries["zh"]
    assert len(lines(grown / "raw/train.src")) == 603 + 58
    assert (
        "solenoid" in lines(grown / "raw/valid.src")[0]
        and "solenoid" in lines(grown / "raw/test.src")[0]
    )


def test_fine_tuning_learns_the_field_with_a_schedule_of_its_own(tuned):
    assert checkpoint(tuned)["optimizer_history"][-1]["num_updates"] == 300
    translator = Translator.load(tuned.parent / "model")
    assert translator.translate(["Check the solenoid number 4711."]) == ["检查 4711 号螺线管。"]


@pytest.mark.parametrize("kind", ["run", "stock"])
def test_a_flagship_begins_by_translating_as_its_parent(kind, run, sample_data, expected, tmp_path):
    if kind == "stock":
        export(run, "--no-average", "--format", "fairseq", "--out", tmp_path / "stock")
        run = tmp_path / "stock" / "model.pt"
        saved = torch.load(run)
        saved["args"].source_lang = saved["args"].target_lang = None  # as when fairseq infers them
        torch.save(saved, run)
        (run.parent / "pipeline.json").unlink()
    flags = "--parent", run, "--max-update", 1, "--lr", 0, "--no-copy"
    train_here(sample_data, tmp_path / "run", *flags, parent=run, arch="transformer_memgru_cat")
    export(tmp_path / "run", "--no-average", "--out", tmp_path / "model")
    sources = lines(sample_data / "raw/test.src")
    assert Translator.load(tmp_path / "model").translate(sources) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arch": "lstm_attention"}, "no weights in common"),
        ({"size": "base"}, "leave out --size"),
        ({"flags": ("--encoder-layers", "3")}, "it has --encoder-layers 2"),
        ({"arch": "transformer_layerfuse_mean"}, "it has --layer-fusion none"),
    ],
)
def test_a_parent_of_another_shape_is_refused(run, sample_data, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        Plan(Request(sample_data, tmp_path, parent=run, **options))


def test_fine_tuning_has_the_parents_architecture_and_a_lower_rate(run, sample_data, tmp_path):
    command = " ".join(Plan(Request(sample_data, tmp_path, parent=run)).command)
    assert "--arch transformer_baseline" in command and "--lr 0.002 " in command


def test_a_parent_with_other_words_is_refused(tuned, sample_data, tmp_path):
    with pytest.raises(InputError, match=r"preprocess\.sh --parent"):
        Plan(Request(sample_data, tmp_path, parent=tuned))


@pytest.mark.parametrize("fast", [False, True])
def test_what_must_not_change_lands_in_its_place(tuned, fast):
    translator = Translator.load(tuned.parent / "model", fast=fast)
    found = translator.translate([f"Check the solenoid number {odd}." for odd in ODD])
    assert found[:2] == [f"检查 {odd} 号螺线管。" for odd in ODD[:2]]
    assert all(line.count(odd) == 1 for line, odd in zip(found, ODD, strict=True))


@pytest.fixture(scope="module")
def terms(tuned):
    path = tuned.parent / "terms.csv"
    path.write_text(
        "English,中文\nfan,鑫 X1 型\nfuse,熔丝\nvoltage,电流\ncurrent,电流\n", "utf-8-sig"
    )
    return path


def test_every_command_gives_the_terms_in_the_same_places(tuned, terms, grown, sample_data):
    sources, model = lines(sample_data / "raw/test.src"), tuned.parent / "model"
    ours = Translator.load(model, glossary=terms).translate(sources)
    assert "鑫 X1 型" in "".join(ours)
    for source, found in zip(sources, ours, strict=True):  # the model would get only one right
        assert found.count("电流") >= len(re.findall(r"\b(voltage|current)\b", source))
    text = "\n".join(sources) + "\n"
    command = "memfusion", "translate", model, "--glossary", terms
    assert call(*command, stdin=text).splitlines() == ours
    flags = "--path", tuned / "checkpoint_best.pt", "--glossary", terms
    assert translations(call("fairseq-interactive", grown, *OURS, *flags, stdin=text)) == ours


def test_evaluate_gives_the_shares_of_what_was_placed(run, terms, sample_data, tmp_path):
    """This model was taught no slots."""
    run = shutil.copytree(run, tmp_path / "run")
    shown = call(ROOT / "evaluate.sh", run, "--glossary", terms)
    scores = json.loads((run / "test.glossary.json").read_text())
    assert scores["terms_kept"]["kept"] == scores["terms_kept"]["of"] > 0
    assert "glossary terms kept: 100.00%" in shown
    files = "--src", sample_data / "raw/test.src", "--ref", sample_data / "raw/test.tgt"
    flags = "--hyp", run / "test.glossary.hyp", "--lang", "zh", "--src-lang", "en", "--json"
    again = json.loads(call("memfusion", "score", *files, *flags, "--glossary", terms))
    assert again == {key: scores[key] for key in again} and "numbers_kept" in again


def test_a_term_that_is_not_placed_is_reported_with_its_line(tuned, terms, caplog, monkeypatch):
    translator = Translator.load(tuned.parent / "model", glossary=terms)
    monkeypatch.setattr("fairseq_memfusion.search.beam._limit", lambda *_: 1)
    with caplog.at_level(logging.WARNING):
        found = translator.translate(["", "The fan and the fuse."])
    lacking = [term for term in ("鑫 X1 型", "熔丝") if term not in found[1]]
    assert lacking and all(f"as {term!r}" in caplog.text for term in lacking)
    assert "line 2:" in caplog.text


def test_alignments_are_between_the_pieces_that_users_see(tuned):
    translator = Translator.load(tuned.parent / "model")
    ((found,),) = translator.hypotheses(["Check the solenoid number 4711."], alignments=True)
    pipeline = TextPipeline.load(tuned.parent / "model")
    assert pipeline.decode(" ".join(found.target_pieces)) == found.text
    assert pipeline.decode(" ".join(found.source_pieces)) == "Check the solenoid number 4711."
    assert found.attention[0].shape == (len(found.target_pieces) + 1, len(found.source_pieces) + 1)
    assert found.attention[0].sum(1) == pytest.approx(1, abs=1e-4)


def test_a_constraint_that_is_also_a_slot_comes_once(tuned, grown):
    flags = "--path", tuned / "checkpoint_best.pt", "--constraints"
    text = "Check the solenoid number 12.\t12\nCheck the solenoid number 4711.\t检查\n"
    first, second = translations(call("fairseq-interactive", grown, *OURS, *flags, stdin=text))
    assert first.count("12") == 1 and second == "检查 4711 号螺线管。"


def test_a_taught_run_does_not_go_on_untaught(tuned, grown):
    with pytest.raises(InputError, match="--no-copy is for a new run"):
        Plan(Request(grown, tuned, flags=("--no-copy",)))
    with pytest.raises(InputError, match="another parent"):
        Plan(Request(grown, tuned, parent=tuned, flags=("--parent", str(tuned))))


def test_short_new_pairs_leave_the_parents_long_sentences_whole(model, grown, tmp_path):
    flags = "--src", "en", "--tgt", "zh", "--train", grown.parent / "new.tsv", "--parent", model
    call(ROOT / "preprocess.sh", *flags, "--out", tmp_path / "data")
    longest = json.loads((model / "model.json").read_text())["lengths"]["longest"]
    assert task_for(tmp_path / "data", None, None).training_lengths(1024).longest == longest
