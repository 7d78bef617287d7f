"""The scripts and fairseq's commands, run as a user runs them."""

import json
import re
import shutil
import sys

import pytest
import sacrebleu
import torch
from commands import OURS, call, lines, translations
from conftest import ROOT
from toys import SMALL

from fairseq_memfusion import USER_DIR
from fairseq_memfusion.plugin.trained import Trained
from fairseq_memfusion.runs.scored import Scored
from fairseq_memfusion.text.pipeline import TextPipeline

FLAGS = [*SMALL, "--encoder-embed-dim", "64", "--decoder-embed-dim", "64", "--max-update", "240"]
FLAGS += ["--save-interval-updates", "203", "--validate-interval-updates", "203"]


@pytest.fixture(scope="module")
def run(sample_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    shown = call(ROOT / "train.sh", sample_data, "a run", *FLAGS, cwd=folder)
    (folder / "screen.txt").write_text(shown, encoding="utf-8")
    call(ROOT / "evaluate.sh", "a run", cwd=folder)
    return folder / "a run"


@pytest.fixture(scope="module")
def foreign_data(sample_data, tmp_path_factory):
    """A fairseq folder with nothing of ours in it."""
    folder = tmp_path_factory.mktemp("foreign")
    for path in [*sample_data.glob("dict.*"), *sample_data.glob("*.en-zh.*")]:
        shutil.copy(path, folder)
    return folder


def test_training_says_what_it_chose_and_shows_progress(run):
    shown = (run.parent / "screen.txt").read_text(encoding="utf-8")
    for part in ("chose --size tiny", "chose --tokens-per-update", "+ fairseq-train", " left\n"):
        assert part in shown
    assert len(shown.splitlines()) < 20
    record = json.loads((run / "run.json").read_text())
    assert record["size"] == "tiny"
    assert torch.__version__.startswith(record["versions"]["torch"])
    assert lines(run / "train.log")[0] == f"+ {record['command']}"


def test_the_test_score_is_sacrebleus_on_the_original_text(run, sample_data):
    hyps, refs = lines(run / "test.hyp"), lines(sample_data / "raw/test.tgt")
    scores = json.loads((run / "test.json").read_text())
    assert scores["bleu"] == sacrebleu.corpus_bleu(hyps, [refs], tokenize="zh").score > 50
    assert scores["chrf"] == sacrebleu.corpus_chrf(hyps, [refs]).score
    assert "tok:zh" in scores["bleu_signature"]


def test_the_best_checkpoint_has_the_best_validation_bleu(run):
    logged = re.findall(r"\| valid \|.* \| bleu ([\d.]+)", (run / "train.log").read_text())
    shown = call(ROOT / "evaluate.sh", run, "--split", "valid", "--nbest", "2")
    bleu = json.loads((run / "valid.json").read_text())["bleu"]
    assert len(logged) == 2
    assert round(bleu, 2) == max(map(float, logged))
    assert f"= {bleu:.2f} " in shown


def test_interactive_takes_and_gives_plain_text(run, sample_data):
    text = "\n".join(lines(sample_data / "raw/test.src"))
    path = run / "checkpoint_best.pt"
    output = call("fairseq-interactive", sample_data, *OURS, "--path", path, stdin=text)
    assert translations(output) == lines(run / "test.hyp")


def test_interactive_with_blank_constrained_and_endless_lines(run, sample_data):
    command = ["fairseq-interactive", sample_data, *OURS, "--path", run / "checkpoint_best.pt"]
    phrase = lines(sample_data / "raw/train.tgt")[0]
    output = call(*command, "--constraints", stdin=f"\nThe fuse.\t{phrase}\n")
    assert translations(output)[0] == ""
    assert f"C-1\t{TextPipeline.load(sample_data).encode(phrase, 'zh')}\n" in output
    endless = "a\n" + "a " * 2000 + f"\t{phrase}"
    assert "input line 2 is too long" in call(*command, "--constraints", stdin=endless, ok=False)


def test_a_model_is_not_run_the_wrong_way_round(run, sample_data):
    flags = ["--path", run / "checkpoint_best.pt", "-s", "zh", "-t", "en"]
    message = call("fairseq-interactive", sample_data, *OURS, *flags, stdin="电机", ok=False)
    assert "error: the checkpoint was trained with --source-lang en --target-lang zh" in message


def test_a_finished_run_is_left_alone(run, sample_data):
    before = (run / "checkpoint_last.pt").read_bytes()
    assert "has finished" in call(ROOT / "train.sh", sample_data, run, *FLAGS)
    assert (run / "checkpoint_last.pt").read_bytes() == before


def test_a_resumed_run_ends_like_an_unbroken_one(run, sample_data, tmp_path):
    broken = tmp_path / "run"
    broken.mkdir()
    shutil.copy(run / "run.json", broken)
    shutil.copy(next(run.glob("checkpoint_*_203.pt")), broken / "checkpoint_last.pt")
    assert "resuming at update 203" in call(ROOT / "train.sh", sample_data, broken)
    ends = [torch.load(folder / "checkpoint_last.pt")["model"] for folder in (run, broken)]
    torch.testing.assert_close(*ends, atol=0, rtol=0)


def test_stock_task_criterion_ensemble_and_sampling(run, foreign_data, tmp_path):
    flags = ["--arch", "transformer_key_fusion", *SMALL, "--optimizer", "adam", "--lr", "0.003"]
    flags += ["--criterion", "label_smoothed_cross_entropy", "--max-tokens", "1000"]
    flags += ["--eval-bleu", "--eval-bleu-args", '{"max_len_b": 5}', "--max-update", "10"]
    call("fairseq-train", foreign_data, "--user-dir", USER_DIR, *flags, "--save-dir", tmp_path)
    paths = f"{tmp_path / 'checkpoint_last.pt'}:{run / 'checkpoint_best.pt'}"
    flags = ["--path", paths, "--sampling", "--beam", "2", "--nbest", "2", "--max-len-b", "20"]
    output = call(
        "fairseq-generate", foreign_data, "--user-dir", USER_DIR, *flags, "--print-alignment"
    )
    assert len(translations(output)) == 42  # stock fairseq would drop the last, uneven batch
    assert len(set(translations(output))) > 21
    assert re.search(r"^A-\d+\t\d+-\d+", output, re.MULTILINE)


def test_hydra_train(sample_data, tmp_path):
    config = ["--config-dir", ROOT / "examples/memory_fusion", "--config-name", "hydra"]
    overrides = [f"common.user_dir={USER_DIR}", f"task.data={sample_data}"]
    overrides += [f"checkpoint.save_dir={tmp_path}", "optimization.max_update=2"]
    overrides += ["model._name=transformer_memgru_gate", "+model.encoder_layers=1"]
    overrides += [f"hydra.run.dir={tmp_path}"]
    call("fairseq-hydra-train", *config, *overrides, cwd=tmp_path)
    saved = torch.load(tmp_path / "checkpoint_best.pt")["cfg"]["model"]
    assert (saved["fusion"], saved["memory_layers"], saved["decoder_layers"]) == ("gate", 1, 4)
    flags = ["--path", tmp_path / "checkpoint_best.pt", "--max-len-b", "3"]
    assert len(translations(call("fairseq-generate", sample_data, *OURS, *flags))) == 21
    # The job's folder is a run too.
    call(ROOT / "evaluate.sh", tmp_path, "--max-len-a", "0", "--max-len-b", "3", "--name", "short")
    scores = Scored.load(tmp_path / "test.short.json", "test")
    weights = Trained(tmp_path / "checkpoint_best.pt").network.parameters()
    assert scores.history.parameters == sum(weight.numel() for weight in weights)
    assert [v.update for v in scores.history.validations] == [2]
    assert scores.sentences_per_second > 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--split", "dev"], "no split 'dev'"),
        (["--score-reference"], "spoil"),
        (["--path", "x"], "x: no"),
    ],
)
def test_evaluate_refuses(run, flags, cause):
    assert cause in call(ROOT / "evaluate.sh", run, *flags, ok=False)


def test_a_language_code_that_does_not_fit_the_text_is_refused(sample_data, tmp_path):
    flags = ["--src", "en", "--tgt", "cn", "--train", sample_data.parent / "train.tsv"]
    message = call(ROOT / "preprocess.sh", *flags, "--out", tmp_path / "data", ok=False)
    assert "looks like 'zh', not 'cn': check --tgt" in message
    assert not (tmp_path / "data").exists()


def test_list_and_user_dir_need_no_torch():
    code = "import sys; sys.modules['torch'] = None\n"
    code += "from fairseq_memfusion.cli.main import main; main()"
    assert "transformer_memgru_cat" in call(sys.executable, "-c", code, "list")
    assert call(sys.executable, "-c", code, "user-dir") == f"{ROOT / 'fairseq_memfusion'}\n"


def test_demo(tmp_path):
    shown = call("memfusion", "demo", "--updates", "5", "--out", tmp_path / "demo")
    assert "synthetic" in shown
    assert lines(tmp_path / "demo/data/raw/test.src")[0] in shown
