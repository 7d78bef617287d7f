"""Runs of a document in training, and documents in translating and scoring."""

import json
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
import sacrebleu
from commands import call, lines
from conftest import ROOT
from portable import export
from training import train_here

from fairseq_memfusion import InputError, Translator
from fairseq_memfusion.cli import evaluate_finish
from fairseq_memfusion.cli import translate as translate_command
from fairseq_memfusion.evaluation.scores import Scorer
from fairseq_memfusion.plugin.survey import task_for
from fairseq_memfusion.search.folder import ModelFolder
from fairseq_memfusion.text.documents import documents_of, joined, paragraphs, runs_of
from fairseq_memfusion.text.marking import Marker
from fairseq_memfusion.text.segments import Segmenter

pytest_plugins = ["portable"]


@pytest.mark.parametrize("seed", range(20))
def test_a_run_never_crosses_a_documents_end_or_its_limit(seed):
    rng = random.Random(seed)
    names = [name for _ in range(40) for name in [rng.choice(["", *"abc"])] * rng.randint(1, 30)]
    sizes = np.array([[rng.randint(1, 25), rng.choice([3, 9, 20, 90])] for _ in names])
    runs = runs_of(documents_of(names), sizes, 80, seed)
    for run in runs:
        assert len(run) > 1 and names[run.start] and len({names[line] for line in run}) == 1
        assert sizes[run.start : run.stop].sum(0).max() < 80
    used = [line for run in runs for line in run]
    assert len(used) == len(set(used)) > len(names) / 5 and len(set(map(len, runs))) > 2


def test_sentences_are_joined_as_their_script_has_it():
    assert joined(["It trips. ", "", "Reset it."]) == "It trips. Reset it."
    assert joined(["它跳闸。", "K3 复位", "电源", "USB 口"]) == "它跳闸。K3 复位电源 USB 口"
    batches = [["", "a", "b"], ["c", " ", "", "d"]]
    assert list(paragraphs(batches)) == [[], ["a b c"], ["d"]]


@pytest.fixture(scope="module")
def data(sample_data, tmp_path_factory):
    data = shutil.copytree(sample_data, tmp_path_factory.mktemp("documents") / "data")
    for split in "train", "test":
        count = len(lines(data / f"raw/{split}.src"))
        (data / f"raw/{split}.doc").write_text("".join(f"d{n // 7}\n" for n in range(count)))
    return data


def test_an_epoch_has_each_sentence_and_runs_of_the_text(data, sample_data):
    task = task_for(data, None, None, document_tokens=64, no_copy=True)
    task.load_dataset("train", epoch=1, combine=True)
    dataset, sides = task.dataset("train"), [lines(data / f"raw/train.{x}") for x in ("src", "tgt")]
    assert sorted(dataset.ordered_indices()) == list(range(len(dataset)))
    within = {
        tuple("".join(side[start:end]).replace(" ", "") for side in sides)
        for start in range(len(sides[0]))
        for end in range(start + 2, start // 7 * 7 + 8)
    }
    assert len(dataset) > len(sides[0]) + 100
    for index in range(len(sides[0]), len(dataset)):
        pair = dataset[index]["source"], dataset[index]["target"]
        texts = (task.pipeline.decode(task.src_dict.string(x)).replace(" ", "") for x in pair)
        assert tuple(texts) in within and dataset.size(index) == tuple(map(len, pair))
        assert max(map(len, pair)) <= 64 and all((x == 2).sum() == 1 for x in pair)
    with pytest.raises(InputError, match="--document-column"):
        task_for(sample_data, None, None, document_tokens=64).load_dataset("train", combine=True)


@pytest.fixture(scope="module")
def trained(data, run):
    flags = "--document-tokens", 128, "--parent", run, "--max-update", 2, "--no-valid-bleu"
    train_here(data, data.parent / "run", *flags, "--no-copy", parent=run)
    export(data.parent / "run", "--no-average", "--out", data.parent / "model")
    return data.parent / "run"


def test_such_a_model_takes_a_document_in_as_few_pieces_as_fit(trained, sources, tmp_path):
    folder = ModelFolder(trained.parent / "model")
    marker, lengths = Marker(folder.pipeline, "en", False, False, None), folder.record.lengths
    short, long = joined(sources[:4]), joined(sources)
    assert len(Segmenter(marker, replace(lengths, run=0))(short)) == 4
    assert [part.text for part in Segmenter(marker, lengths)(short)] == [short]
    parts = Segmenter(marker, lengths)(long)
    sizes = [len(part.pieces) for part in parts]
    assert joined(part.text for part in parts) == long and max(sizes) < 128
    assert len(parts) <= sum(sizes) // 128 + 2
    (tmp_path / "in").write_text("\n".join([*sources[:4], "", sources[4]]), encoding="utf-8")
    files = ["-i", str(tmp_path / "in"), "-o", str(tmp_path / "out")]
    translate_command.main([str(folder.path), "--documents", *files])
    assert lines(tmp_path / "out") == Translator.load(folder.path).translate([short, sources[4]])


def test_documents_are_translated_and_scored_whole(trained, data, sources):
    call(ROOT / "evaluate.sh", trained, "--documents")
    hyps, references = lines(trained / "test.documents.hyp"), lines(data / "raw/test.tgt")
    documents = [" ".join(sources[n : n + 7]) for n in (0, 7, 14)]
    assert hyps == Translator.load(trained.parent / "model").translate(documents)
    whole = [["".join(references[n : n + 7]) for n in (0, 7, 14)]]
    report = json.loads((trained / "test.documents.json").read_text())
    assert report["bleu"] == pytest.approx(sacrebleu.corpus_bleu(hyps, whole, tokenize="zh").score)
    # Sentences in the wrong order cost little at document level.
    turned = [line for n in (0, 7, 14) for line in references[n : n + 7][::-1]]
    plan = {"data": str(data), "split": "test"}
    found = evaluate_finish._by_document(plan, Scorer("zh"), turned, references)
    assert found["documents"] == 3 and 80 < found["document_bleu"] < 100
