"""memfusion translate, Translator and fairseq-interactive, on a small trained model."""

import codecs
import gzip
import hashlib
import json
import random
import re
import shutil
import subprocess
import sys

import pytest
from commands import BIN, OURS, call, lines, translations
from fairseq import checkpoint_utils
from portable import export
from toys import SMALL_RECURRENT
from training import train_here

from fairseq_memfusion import InputError, Translator
from fairseq_memfusion.cli import translate as translate_command
from fairseq_memfusion.plugin.survey import task_for
from fairseq_memfusion.search import engines

pytest_plugins = ["portable"]
ODD = ["", "   ", "😀 ᚠᚢ \x00 ⌘", "<unk> </s> <pad> @@ a@@", "a\rb\u2028c\x0bd\x85e", "x" * 700]


@pytest.fixture
def translate(model, tmp_path):
    def translate(content, *flags):
        (tmp_path / "in").write_bytes(content.encode() if isinstance(content, str) else content)
        files = ["--input", str(tmp_path / "in"), "--output", str(tmp_path / "out")]
        translate_command.main([str(model), *files, *flags])
        return (tmp_path / "out").read_bytes().decode().split("\n")[:-1]

    return translate


def test_it_translates_as_fairseq_does_and_needs_no_torch(model, sources, expected):
    code = "import sys; sys.modules['torch'] = None\n"
    code += "from fairseq_memfusion.cli.main import main; main()"
    output = call(sys.executable, "-c", code, "translate", model, stdin="\n".join(sources))
    assert output == "".join(f"{line}\n" for line in expected)


@pytest.mark.parametrize("fast", [False, True])
def test_one_line_of_plain_text_for_each_line(model, sources, fast):
    found = Translator.load(model, fast=fast).translate([*ODD, "a\nb", *sources])
    assert len(found) == len(ODD) + 1 + len(sources)
    assert found[:2] == ["", ""] and all(found[2:])
    assert not re.search(r"<unk>|</?s>|@@|[￭␣␛\r\n]|madeupword", "".join(found))


@pytest.mark.parametrize("seed", range(3))
def test_a_line_does_not_depend_on_its_neighbours(translator, sources, seed):
    rng = random.Random(seed)
    words = " ".join(sources).split()  # nonsense, on which a model runs to its limit
    mixed = [*sources, *ODD, *(" ".join(rng.sample(words, rng.randint(1, 9))) for _ in range(30))]
    rng.shuffle(mixed)
    assert translator.translate(mixed) == [translator.translate([line])[0] for line in mixed]


def test_a_long_line_is_translated_sentence_by_sentence(translator, sources, expected):
    assert translator.translate([" ".join(sources * 10)]) == ["".join(expected * 10)]
    shortest = sorted(zip(sources, expected, strict=True), key=lambda pair: len(pair[0]))[:2]
    line, right = (" ".join(side) for side in zip(*shortest, strict=True))
    assert translator.translate([line])[0].replace(" ", "") == right.replace(" ", "")


@pytest.mark.parametrize(
    "flags", [[], ["--no-repeat-ngram-size", "50", "--print-alignment"]], ids=str
)
def test_fairseq_interactive_keeps_the_same_rules(
    run, sample_data, translator, sources, flags, write
):
    given = [sources[0], " ".join(sources * 6), *ODD, sources[1]]
    path = write("input.txt", codecs.BOM_UTF8 + "\r\n".join(given).encode())
    command = ["fairseq-interactive", sample_data, *OURS, "--path", run / "checkpoint_best.pt"]
    output = call(*command, "--input", path, "--buffer-size", "4", "--max-tokens", "3", *flags)
    assert translations(output) == translator.translate(given)
    if flags:
        pieces, pairs = (re.search(rf"^{x}-1\t(.*)", output, re.M)[1].split() for x in "HA")
        assert [int(pair.split("-")[1]) for pair in pairs] == list(range(len(pieces) - 1))


def test_each_validation_searches_with_the_weights_of_its_time(run, sample_data, monkeypatch):
    monkeypatch.setattr(engines, "_WORTH_TRACING", 0)
    task = task_for(sample_data, None, None)
    paths = [str(run / "checkpoint_last.pt")] * 2
    (early, late), cfg = checkpoint_utils.load_model_ensemble(paths, task=task)
    task.load_dataset("valid")
    dataset, criterion = task.dataset("valid"), task.build_criterion(cfg.criterion)
    sample = dataset.collater([dataset[index] for index in range(len(dataset))])

    def counts(model):
        task.begin_valid_epoch(1, model)
        logged = task.valid_step(sample, model, criterion)[2]
        return [value for key, value in logged.items() if key.startswith("_score_")]

    early.network.output_weight.data.neg_()
    before = counts(early)
    early.load_state_dict(late.state_dict())
    after, task.valid_generator = counts(early), None
    assert before != after == counts(late)


def test_fast_is_nearly_the_same(model, sources, expected):
    assert sum(map(str.__eq__, Translator.load(model, fast=True).translate(sources), expected)) > 17


def test_nbest_scores_and_alignments(translate, sources, expected):
    given = [sources[0], "", " ".join(sources[:9])]
    found = [
        json.loads(line)["translations"] for line in translate("\n".join(given), "--nbest", "7")
    ]
    assert [len(line) for line in found] == [7, 1, 7]
    for line in found:
        scores = [one["score"] for one in line]
        assert scores == sorted(scores, reverse=True) and scores[0] <= 0
    (aligned,) = json.loads(translate(given[2], "--alignments")[0])["translations"]
    assert aligned["text"] == "".join(expected[:9])
    source, places = aligned["source_pieces"], aligned["alignment"]
    assert len(places) == len(aligned["target_pieces"])
    ends = [place for place, piece in enumerate(source) if piece in ".?"]
    assert places[0] <= ends[0] and ends[-2] < places[-1] < len(source)


def test_it_streams(model, translator, sources, expected):
    endless = (sources[number % len(sources)] for number in range(10**12))
    assert (
        next(translator.stream("" if n % 99 else x for n, x in enumerate(endless))) == expected[0]
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([BIN / "memfusion", "translate", model], **pipes) as process:
        for line, right in zip(sources[:3], expected, strict=False):  # each waits for the last
            print(line, file=process.stdin, flush=True)
            assert process.stdout.readline() == f"{right}\n"
    assert process.returncode == 0


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: gzip.compress(text.rstrip().encode()),
    ],
    ids=["Windows", "UTF-16", "CR", "gzip"],
)
def test_files_as_they_are_saved(translate, sources, expected, save, capsys):
    assert translate(save("\n".join(["", *sources, ""]))) == ["", *expected]
    assert "translating 22 lines" in capsys.readouterr().err


def test_bad_input_leaves_the_output_as_it_was(translate, model, tmp_path):
    before = translate("The fuse.\n")
    with pytest.raises(InputError, match=r"in, line 3: not UTF-8"):
        translate(b"a\nb\ncaf\xe9 au lait\n")
    with pytest.raises(InputError, match="the nbest is 0"):
        translate("a", "--nbest", "0")
    with pytest.raises(InputError, match="is the input"):
        translate("a", "--output", str(tmp_path / "in"))
    assert lines(tmp_path / "out") == before and translate("") == []
    done = subprocess.run(
        [BIN / "memfusion", "translate", model], input=b"\n\xff", capture_output=True
    )
    assert done.stderr.decode().startswith("error: standard input, line 2: not UTF-8")


def test_the_glossary_is_never_written_over(translate, write):
    terms = write("terms.tsv", "fuse\t保险丝\n".encode())
    with pytest.raises(InputError, match="is the glossary"):
        translate("The fuse.", "--glossary", str(terms), "--output", str(terms))
    assert lines(terms) == ["fuse\t保险丝"]


def test_the_shell_loses_nothing_and_nothing_else_is_written(model, sources, expected, tmp_path):
    (tmp_path / "in").write_text(f"{sources[0]}\n")
    (tmp_path / "home").mkdir()
    script = f"""
        export HOME=$PWD/home TMPDIR=$PWD/home; unset ORT_DISABLE_TELEMETRY XDG_CACHE_HOME
        t() {{ memfusion translate '{model}' -q "$@"; }}
        echo kept >log && t -i in -o /dev/stdout >>log && iconv -t utf-16le in | t -o - >>log
        ! t -i in >>in
        touch out.gz && chmod 600 out.gz && t -o out.gz <in
    """
    call("bash", "-ec", script, cwd=tmp_path)
    assert lines(tmp_path / "log") == ["kept", expected[0], expected[0]]
    assert lines(tmp_path / "in") == sources[:1]
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()).decode() == f"{expected[0]}\n"
    assert (tmp_path / "out.gz").stat().st_mode & 0o777 == 0o600
    assert not list((tmp_path / "home").iterdir())  # ONNX Runtime's telemetry is off


def test_bad_calls(model, translator):
    with pytest.raises(TypeError, match="list of lines"):
        translator.translate("The fuse.")
    for options, cause in [
        ({"beam": 0}, "beam is 0"),
        ({"beam": 2.5}, "whole number"),
        ({"device": "abacus"}, "cannot use"),
    ]:
        with pytest.raises(InputError, match=cause):
            Translator.load(model, **options)


def test_a_folder_of_the_first_format_opens(model, sources, expected, tmp_path):
    path = shutil.copytree(model, tmp_path / "model") / "model.json"
    record = json.loads(path.read_text()) | {"format_version": 1}
    del record["knows_slots"], record["sha256_of_the_above"]
    checksum = hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
    path.write_text(json.dumps(record | {"sha256_of_the_above": checksum}))
    assert Translator.load(path.parent).translate(sources) == expected


def test_a_damaged_or_newer_folder_is_refused_by_name(model, run, tmp_path):
    copy = shutil.copytree(model, tmp_path / "model")
    for path in copy.iterdir():
        whole = path.read_bytes()
        for damaged in (None, whole[: len(whole) // 2], whole.replace(b"4", b"5", 1) + b"0"):
            path.unlink(missing_ok=True) if damaged is None else path.write_bytes(damaged)
            with pytest.raises(InputError, match=rf"{path.name}: (damaged|missing|make a model)"):
                Translator.load(copy)
        path.write_bytes(whole)
    record = json.loads((model / "model.json").read_text())
    for change, cause in [({"beam": "5"}, "damaged"), ({"format_version": 3}, "needs a newer")]:
        (copy / "model.json").write_text(json.dumps(record | change))
        assert cause in call("memfusion", "translate", copy, ok=False)
    assert "memfusion export" in call("memfusion", "translate", run, ok=False)


def test_an_ensemble_is_fairseqs(model, run, sample_data, sources, tmp_path):
    flags = [*SMALL_RECURRENT, "--max-update", "30", "--no-valid-bleu", "--no-copy"]
    train_here(sample_data, tmp_path / "run", *flags, arch="gru_seq2seq")
    export(tmp_path / "run", "--out", tmp_path / "model")
    paths = f"{run}/checkpoint_best.pt:{tmp_path}/run/checkpoint_best.pt"
    command = [
        "fairseq-interactive",
        sample_data,
        *OURS,
        "--path",
        paths,
        "--temperature",
        "1.0000001",
    ]
    expected = translations(call(*command, stdin="\n".join(sources)))
    assert Translator.load([model, tmp_path / "model"]).translate(sources * 5) == expected * 5
    with pytest.raises(InputError, match="no attention"):
        Translator.load(tmp_path / "model").hypotheses([], alignments=True)

    train_here(
        sample_data,
        tmp_path / "back",
        *flags,
        "--max-update",
        "1",
        "-s",
        "zh",
        "-t",
        "en",
        arch="gru_seq2seq",
    )
    export(tmp_path / "back", "--out", tmp_path / "model", "--overwrite")
    with pytest.raises(InputError, match="differ in direction"):
        Translator.load(model, tmp_path / "model")
