import json
import logging
import os
import re
import shlex
import shutil
import subprocess
from collections import Counter
from random import Random

import numpy as np
import pytest
import torch
from commands import lines
from conftest import ROOT
from fairseq import checkpoint_utils, options
from fairseq.sequence_scorer import SequenceScorer
from fairseq_cli import preprocess, train
from training import configuration

from fairseq_memfusion import USER_DIR
from fairseq_memfusion.cli import preprocess_begin, substitute
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.plugin.methods.language_model import FairseqLanguageModel
from fairseq_memfusion.text.dictionary import EOS, SPECIALS, subword_dictionary
from fairseq_memfusion.text.lexicon import Lexicon
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.places import find_places, swapped
from fairseq_memfusion.text.substitution import Settings, Substitution
from fairseq_memfusion.text.subwords import Subwords, learn_codes
from fairseq_memfusion.text.words import WordCutter

PATTERNS = [
    ("Check the {} first.", "首先检查{}。", "Prüfe zuerst {}."),
    ("This {} is broken.", "这个{}已经损坏。", "Dieser {} ist defekt."),
    ("We bought a {} today.", "我们今天购买{}。", "Wir kauften heute {}."),
    ("Clean every {} (ESP32-S3)", "清洁所有{}（ESP32-S3）", "Reinige jeden {} (ESP32-S3)"),
    ("Give your {} 3.3 V now!", "现在提供 3.3 V 给{}！", "Gib deinem {} jetzt 3.3 V!"),
    ("{}: see page 4", "{}：参见第 4 页", "{}: siehe Seite 4"),
]
COMMON = [
    ("motor", "电机", "Antrieb"),
    ("cable", "电缆", "Draht"),
    ("switch", "开关", "Schalter"),
    ("sensor", "传感器", "Fühler"),
    ("battery", "电池", "Akku"),
    ("screen", "屏幕", "Bildschirm"),
    ("router", "路由器", "Verteiler"),
    ("printer", "打印机", "Drucker"),
]
RARE = [("solenoid", "螺线管", "Magnet"), ("inverter", "逆变器", "Umrichter")]
PLURAL = ("diodes", "二极管", "Dioden")


def filled(pattern, noun):
    english, *others = (form.format(word) for form, word in zip(pattern, noun, strict=True))
    return english[0].upper() + english[1:], *others


ROWS = [filled(pattern, noun) for noun in COMMON for pattern in PATTERNS]
ROWS += [filled(PATTERNS[n], noun) for noun in (*RARE, PLURAL) for n in (0, 1, 3)]
TEXTS = [row[:2] for row in ROWS]


@pytest.fixture(scope="module")
def pipeline():
    """Only solenoid has several pieces."""
    cutter = WordCutter()
    words = [w for pair in TEXTS for text in pair for w in cutter.cut(text, "zh")]
    codes = learn_codes({word: 9 for word in words if word != "solenoid"}, 999)
    symbols = subword_dictionary(Counter(Subwords(codes).cut(words)))
    both = ({"en": part, "zh": part} for part in (codes, symbols))
    pipeline = TextPipeline("en", "zh", codes=next(both), dictionaries=next(both))
    pipeline.words = cutter  # jieba takes a second to load
    return pipeline


def make(pipeline, unlikely=(), spared=(), **settings):
    """With a model that finds all alike, but for some words after others."""
    symbols = [*SPECIALS, *pipeline.dictionaries["en"]]
    table = np.full((len(symbols),) * 2, -2.0)
    for one, other in unlikely:
        last, first = (pipeline.subwords["en"].cut([w])[at] for w, at in ((one, -1), (other, 0)))
        table[symbols.index(last), symbols.index(first)] = -20

    def model(sentences):
        return (table[[EOS, *sentence[:-1]]] for sentence in sentences)

    settings = Settings(**{"rare": 3} | settings)
    return Substitution(pipeline, ("en", "zh"), model, settings).make(TEXTS, spared)


def test_rare_words_go_into_new_sentences_with_their_translations(pipeline):
    solenoid, inverter = RARE
    outcome = make(pipeline)
    # Not "a inverter", a small letter at the start, or a plural for a singular.
    expected = [(PATTERNS[2], solenoid), (PATTERNS[4], solenoid), (PATTERNS[4], inverter)]
    assert sorted(outcome.pairs) == sorted(filled(*both)[:2] for both in expected)
    assert (outcome.rare_words, outcome.dropped, outcome.words_used) == (3, 0, 2)
    assert make(pipeline) == outcome


@pytest.mark.parametrize(
    "unlikely", [("your", "solenoid"), ("solenoid", "3.3"), ("给", "螺线管"), ("螺线管", "！")]
)
def test_a_pair_is_dropped_if_either_side_reads_badly_before_or_after_the_word(pipeline, unlikely):
    bad = filled(PATTERNS[4], RARE[0])[:2]
    outcome = make(pipeline, [unlikely], per_word=50)
    assert outcome.dropped and set(outcome.pairs) == set(make(pipeline).pairs) - {bad}
    assert bad in make(pipeline, [unlikely], per_word=50, tolerance=19).pairs


def test_a_word_is_not_blamed_for_being_unlikely_everywhere(pipeline):
    everywhere = [(word, "solenoid") for word in ("the", "This", "a", "every", "your")]
    assert sorted(make(pipeline, everywhere, per_word=50).pairs) == sorted(make(pipeline).pairs)


@pytest.mark.parametrize(("likely", "pattern"), [("a", 2), ("your", 4)])
def test_the_model_picks_the_places(pipeline, likely, pattern):
    others = [(w, "solenoid") for w in ("the", "This", "a", "every", "your") if w != likely]
    outcome = make(pipeline, others, per_word=1, tolerance=99)
    assert [p for p in outcome.pairs if "solenoid" in p[0]] == [
        filled(PATTERNS[pattern], RARE[0])[:2]
    ]
    assert outcome.tried == 6


def test_sentences_are_spared_or_used_only_so_often(pipeline):
    only = next(
        spared
        for n in range(4, len(COMMON) * len(PATTERNS), len(PATTERNS))
        if make(pipeline, spared=(spared := set(range(len(COMMON) * len(PATTERNS))) - {n})).pairs
    )
    assert len(make(pipeline, spared=only, per_sentence=2).pairs) == 2
    assert len(make(pipeline, spared=only, per_sentence=1).pairs) == 1


def test_a_translation_with_a_rival_on_either_side_is_not_trusted():
    pairs = [("relay", "继电器"), ("heatsink", "散热 片"), ("duty cycle", "占空比")] * 3
    pairs += [("fuse", "保险丝")] * 2
    assert Lexicon([(s.split(), t.split()) for s, t in pairs]).trusted() == {"relay": "继电器"}


def test_only_an_ordinary_word_that_is_there_once_has_a_place():
    texts = [("Relay", "Relais")] * 3 + [("RELAY", "Relais"), ("relay, relay", "Relais, Relais")]
    texts += [("/dev/relay/", "Relais"), ("relay", "{Relais}"), ("relay", "Schütz")]
    texts += [("Zephyr", "Zephyr")] * 3
    cutter = WordCutter()
    pairs = [(cutter.cut(source, "en"), cutter.cut(target, "de")) for source, target in texts]
    assert [place.pair for place in find_places(pairs, cutter, Random(1))] == [0, 1, 2]


def test_a_swap_suits_the_article_and_repeats_no_word():
    assert swapped(["an", "input"], 1, "anode", "en") == ["an", "anode"]
    assert swapped(["an", "input"], 1, "diode", "en") is None
    assert swapped(["an", "Eingang"], 1, "Diode", "de") == ["an", "Diode"]
    assert swapped(["Diode", "or", "input"], 2, "diode", "en") is None


def prepared(folder, *flags):
    (work := folder / "work").mkdir()
    for name, rows in (("train", ROWS), ("held", [("We wait.", "", "Wir warten.")])):
        (folder / f"{name}.tsv").write_text("".join(f"{r[0]}\t{r[2]}\n" for r in rows), "utf-8")
    given = ["--train", folder / "train.tsv", "--out", folder / "out", *flags]
    given += ["--valid", folder / "held.tsv", "--test", folder / "held.tsv"]
    preprocess_begin.main(list(map(str, [work, "--src", "en", "--tgt", "de", *given])))
    command = shlex.split((work / "command").read_text())
    preprocess.main(options.get_preprocessing_parser().parse_args(command[1:]))
    return work / "data"


def script(folder, *arguments):
    """language_model.sh, with a fairseq-train that only prints its arguments."""
    (tools := folder / "a/b/tools").mkdir(parents=True, exist_ok=True)
    for name, body in (("fairseq-train", 'printf "%s\\n" "$@"'), ("memfusion", f"echo {USER_DIR}")):
        (tools / name).write_text(f"#!/bin/sh\n{body}\n")
        (tools / name).chmod(0o755)
    copy = shutil.copy(ROOT / "examples/prior_knowledge/language_model.sh", tools)
    variables = os.environ | {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run([copy, *arguments], capture_output=True, text=True, env=variables)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("substitution")
    data, lm = prepared(folder), folder / "lm"
    flags = script(folder, data, lm, "--max-update", "4", "--cpu").stdout.splitlines()
    train.main(configuration(["fairseq-train", *flags]))
    yield data, lm
    logging.disable(logging.NOTSET)


def test_the_model_learns_both_languages_and_our_scores_are_fairseqs(trained):
    data, lm = trained
    checkpoint = lm / "checkpoint_last.pt"
    (model,), _, task = checkpoint_utils.load_model_ensemble_and_task([str(checkpoint)])
    task.load_dataset("train", combine=True)
    dataset = task.dataset("train")
    assert len(dataset) == 2 * len(ROWS)
    samples = [dataset[n] for n in (3, 0, 4, len(ROWS), len(ROWS) + 5)]
    theirs = SequenceScorer(task.dictionary).generate([model], dataset.collater(samples))
    sentences = [sample["target"].tolist() for sample in samples]
    tables = FairseqLanguageModel(checkpoint, data / "dict.en.txt")(sentences)
    for sentence, table, (scored,) in zip(sentences, tables, theirs, strict=True):
        ours = table[np.arange(len(sentence)), sentence]
        np.testing.assert_allclose(ours, scored["positional_scores"], atol=1e-4)


def run(data, lm, output, *flags):
    substitute.main(list(map(str, [data, "--lm", lm, "-o", output, "--rare", 3, *flags])))


@pytest.mark.parametrize("lang", ["en", "de"])
def test_the_command_writes_plain_pairs_and_counts_them(trained, tmp_path, capsys, lang):
    run(*trained, tmp_path / "pairs.jsonl", "--tolerance", 999, "--source-lang", lang)
    written = list(map(json.loads, lines(tmp_path / "pairs.jsonl")))
    new = (filled(PATTERNS[n], noun) for n in (2, 4) for noun in RARE)
    right = [{"en": english, "de": german} for english, _, german in new]
    assert len(written) == 3 and all(pair in right for pair in written)
    assert re.search(r"\b3 pairs written", capsys.readouterr().err)


def test_bad_input_gives_one_error_and_writes_nothing(trained, tmp_path):
    data, lm = trained
    (out := tmp_path / "written").mkdir()

    def refused(cause, data=data, lm=lm, flags=(), output=out / "pairs.jsonl"):
        with pytest.raises(InputError, match=cause):
            run(data, lm, output, *flags)
        assert not any(out.iterdir())

    refused("raise --tolerance", flags=["--tolerance=-999"])
    refused("raise --rare", flags=["--rare", 2])
    refused("lower --rare", flags=["--rare", 99])
    refused("inside the data folder", output=data / "raw/train.src")
    refused("no such run or checkpoint", lm=tmp_path / "none.pt")
    refused("is not a checkpoint", lm=data / "dict.en.txt")
    torch.save({"cfg": {"task": {"_name": "translation"}}}, tmp_path / "other.pt")
    refused("not a language model", lm=tmp_path / "other.pt")

    (moved := tmp_path / "moved").mkdir()
    shutil.copy(lm / "checkpoint_best.pt", moved)
    (moved / "dict.txt").write_text("\n".join(lines(lm / "dict.txt")[::-1]), "utf-8")
    refused("has other words", lm=moved)
    assert "other words" in script(tmp_path, data, moved).stderr

    separate = prepared(tmp_path, "--separate-vocab")
    refused("a dictionary for each language", data=separate)
    assert "a dictionary for each language" in script(tmp_path, separate, out / "lm").stderr
    assert "not a data folder" in script(tmp_path, out, out / "lm").stderr
    assert "not empty" in script(tmp_path, data, separate).stderr
    assert not any(out.iterdir())
