"""`memfusion report` on run folders that are written here."""

import csv
import json
import re
import shutil
from random import Random

import pytest
import sacrebleu
from commands import call, lines
from markdown_it import MarkdownIt
from reports import Page, report
from scipy import stats

from fairseq_memfusion import InputError
from fairseq_memfusion.evaluation.significance import holm
from fairseq_memfusion.report.comparison import Result, _judge
from fairseq_memfusion.report.held_out import folder_for_model, held_out_of
from fairseq_memfusion.runs.record import RunRecord
from fairseq_memfusion.runs.scored import Scored

SENTENCES = 90


@pytest.fixture(scope="module")
def data(sample_data, tmp_path_factory):
    """With a test set large enough to resample."""
    folder = shutil.copytree(sample_data, tmp_path_factory.mktemp("report") / "data")
    for side in ("src", "tgt"):
        kept = lines(folder / f"raw/train.{side}")[:SENTENCES]
        (folder / f"raw/test.{side}").write_text("\n".join(kept) + "\n", encoding="utf-8")
    return folder


@pytest.fixture
def make(data, tmp_path, monkeypatch):
    """A run as version 0.5 left it, with no checkpoints. It drops that share of the characters."""
    monkeypatch.chdir(tmp_path)

    def make(name, loss, *flags, seed=1, data=data, tokenize="zh"):
        (run := tmp_path / name).mkdir(parents=True)
        words = [*flags, "--seed", str(seed)]
        RunRecord(str(data), "transformer_baseline", "tiny", "default", {}, words, 99, False).save(
            run
        )
        random, refs = Random(f"{seed} {loss}"), lines(data / "raw/test.tgt")
        hyps = ["".join(c for c in ref if random.random() >= loss) for ref in refs]
        (run / "test.hyp").write_text("\n".join(hyps) + "\n", encoding="utf-8")
        scores = {"sentences": len(refs)}
        for key, metric in ("bleu", sacrebleu.BLEU(tokenize=tokenize)), ("chrf", sacrebleu.CHRF()):
            scores[key] = metric.corpus_score(hyps, [refs]).score
            scores[f"{key}_signature"] = str(metric.get_signature())
        scores["command"] = (
            f"fairseq-generate {data} --source-lang en --target-lang zh --path x/checkpoint_best.pt"
        )
        (run / "test.json").write_text(json.dumps(scores))
        return run

    return make


def table(*words):
    report(*words, "--out", "table.csv")
    with open("table.csv", encoding="utf-8-sig", newline="") as file:  # noqa: PTH123
        return {row["system"]: row for row in csv.DictReader(file)}


def bleu_of(run):
    return json.loads((run / "test.json").read_text())["bleu"]


def test_two_single_runs_get_the_p_values_of_sacrebleus_own_command(make, data):
    runs = make("a", 0.2), make("b", 0.185, "--lr", "1")
    flags = ["-m", "bleu", "chrf", "-tok", "zh", "--paired-bs", "-f", "text"]
    hyps = [run / "test.hyp" for run in runs]
    shown = call("sacrebleu", data / "raw/test.tgt", "-i", *hyps, *flags)
    theirs, ours = re.findall(r"\(p = ([\d.]+)\)", shown), table(*runs)["b"]
    assert [f"{float(ours[f'{key}_p_sentences']):.4f}" for key in ("bleu", "chrf")] == theirs
    assert all(0.01 < float(p) < 0.5 for p in theirs)


def test_seeds_are_grouped_and_both_kinds_of_chance_are_judged(make):
    losses = {"base": (0.3, 0.31, 0.29), "good": (0.1, 0.11, 0.09), "lucky": (0.02, 0.4, 0.3)}
    losses |= {"same": (0.3, 0.31, 0.3), "once": (0.1,)}
    runs = {
        name: [
            make(f"{name}-{seed}", loss, "--tag", name, "--num-workers", str(seed), seed=seed)
            for seed, loss in enumerate(own, 1)
        ]
        for name, own in losses.items()
    }
    rows = table(*reversed([run for own in runs.values() for run in own]), "--baseline", "base-2")
    assert [(name, row["bleu_verdict"]) for name, row in rows.items()] == [
        ("base", "baseline"),
        ("once", "needs seeds"),
        ("same", "test-set noise"),
        ("lucky", "seed noise"),
        ("good", "better"),
    ]
    base, (a, b, c) = (list(map(bleu_of, runs[name])) for name in ("base", "lucky"))
    expected = {
        "bleu": (a + b + c) / 3,
        "bleu_sd": stats.tstd([a, b, c]),
        "bsv": (abs(a - b) + abs(a - c) + abs(b - c)) / 3,
        "bleu_p_seeds": stats.ttest_ind([a, b, c], base, equal_var=False).pvalue,
    }
    assert {key: float(rows["lucky"][key]) for key in expected} == pytest.approx(expected, abs=1e-5)


def test_the_same_models_searched_two_ways_get_a_paired_test(make):
    runs = [make(f"m-{seed}", seed / 10, seed=seed) for seed in (1, 2, 3)]
    wide = [make(f"w-{seed}", seed / 10 - 0.05) for seed in (1, 2, 3)]
    for run, other in zip(runs, wide, strict=True):
        scores = (other / "test.json").read_text().replace("--path", "--beam 9 --path")
        (run / "test.beam9.json").write_text(scores)
        shutil.copy(other / "test.hyp", run / "test.beam9.hyp")
    found = table(*runs, *(run / "test.beam9.hyp" for run in runs))["m beam9"]["bleu_p_seeds"]
    expected = stats.ttest_rel(*(list(map(bleu_of, side)) for side in (wide, runs))).pvalue
    assert float(found) == pytest.approx(expected, abs=1e-5)


def searched(run, name, flags, loss, make):
    """Other scores in that run, as if from those flags."""
    other = make(f"other/{run.name}{name}", loss)
    scores = json.loads((other / "test.json").read_text())
    scores["command"] += f" {flags}"
    (run / f"test.{name}.json").write_text(json.dumps(scores))
    return shutil.copy(other / "test.hyp", run / f"test.{name}.hyp")


@pytest.mark.parametrize("flags", ["--rerank-with {1}/best.pt", "--path {0}/best.pt:{1}/best.pt"])
def test_partners_may_differ_by_seed_and_by_nothing_else(make, flags):
    scores = []
    for seed, rate in (1, "1"), (2, "1"), (3, "2"):
        own = make(f"m-{seed}", 0.3, seed=seed)
        partner = make(f"partner-{seed}", 0.3, "--lr", rate, seed=seed)
        moved = (f"/gone/{run.name}" for run in (own, partner))
        scores.append(searched(own, "with", flags.format(*moved), seed / 10, make))
    assert [row["seeds"] for row in table(*scores).values()] == ["1 2", "3"]


def test_seeds_may_each_have_a_parent_and_spell_their_direction_otherwise(make):
    runs = []
    for seed, rate, direction in (1, "1", "-s"), (2, "1", "--source-lang"), (3, "2", "-s"):
        parent = make(f"parent-{seed}", 0.3, "--lr", rate, seed=seed)
        runs.append(make(f"m-{seed}", 0.2, "--parent", str(parent), direction, "en", seed=seed))
    assert [row["seeds"] for row in table(*runs).values()] == ["1 2", "3"]


def test_runs_of_one_seed_prove_nothing_about_seeds(make):
    base = [make(f"a-{seed}", 0.3, seed=seed) for seed in (1, 2)]
    row = table(*base, make("b1", 0.1, "--lr", "1"), make("b2", 0.11, "--lr", "1")).popitem()[1]
    assert (row["runs"], row["bleu_p_seeds"], row["bleu_verdict"]) == ("2", "", "needs seeds")


@pytest.mark.parametrize(("p", "verdict"), [(0.005, "better"), (0.01, "borderline")])
def test_the_correction_takes_sacrebleus_p_as_one_sided(p, verdict):
    results = [Result(1, 1, 1, (0.1, 2), own, 1e-6) for own in (p, 0.5, 0.5, 0.5)]
    _judge(results)
    assert results[0].verdict == verdict


def test_a_decimal_in_a_name_is_not_a_seed(make):
    assert list(table(make("dropout0.1", 0.2))) == ["dropout0.1"]


def test_holms_correction():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


def test_a_copy_is_not_another_seed_and_equal_output_is_no_difference(make, capsys):
    run, same = make("a", 0.2), make("b", 0.2, "--lr", "1")
    for name in "test.hyp", "test.json":
        shutil.copy(run / name, same)
    copy = shutil.copytree(run, "copy", ignore=shutil.ignore_patterns("*.hyp"))
    rows = table(run, run, copy, same)
    assert (rows["a"]["runs"], rows["b"]["bleu_p_sentences"]) == ("1", "1.0")
    assert "counted once" in capsys.readouterr().out


def test_folders_whose_names_tell_nothing_are_named_by_their_settings(make):
    runs = [
        make(str(n), 0.2, "--lr", lr, seed=n + 7) for n, lr in enumerate(["1e-3", "0.001", "2"])
    ]
    rows = table(*runs, make("deep/seed1", 0.2, "--lr", "3"))
    assert list(rows) == ["transformer_baseline --lr 0.001", "transformer_baseline --lr 2", "deep"]


def other_references(data, folder):
    path = shutil.copytree(data, folder) / "raw/test.tgt"
    path.write_text("别的" + path.read_text(encoding="utf-8"), encoding="utf-8")
    return folder


def test_other_test_sets_and_signatures_are_refused(make, data, tmp_path):
    run, other = make("a", 0.2), make("b", 0.2, data=other_references(data, tmp_path / "other"))
    for words, cause in [
        ([run, other], "different test sets"),
        ([run, other, "--data", data], "b/test.json has bleu .* a different test set"),
        ([run, make("c", 0.2, tokenize="char")], "different signatures.*tok:char"),
    ]:
        with pytest.raises(InputError, match=cause):
            report(*words)
    shutil.rmtree(tmp_path / "other")
    (other / "test.hyp").unlink()
    with pytest.raises(InputError, match="To check that these are the same"):
        report(run, other)
    assert not list(tmp_path.glob("*.html"))


def test_a_moved_data_folder_costs_only_what_needs_it(make, data, tmp_path, capsys):
    folder = shutil.copytree(data, tmp_path / "cluster")
    runs = make("a", 0.3, data=folder), make("b", 0.1, "--lr", "1", data=folder)
    before = table(*runs)
    folder.rename("laptop")
    rows = table(*runs, "--out", "page.html")
    assert (rows["b"]["bleu"], rows["b"]["bleu_verdict"]) == (before["b"]["bleu"], "untested")
    assert "is not here, or not whole. Give --data" in capsys.readouterr().out
    assert table(*runs, "--data", "laptop") == before
    shutil.copytree("laptop", folder, ignore=shutil.ignore_patterns("raw", "pipeline.json"))
    (folder / "report.json").write_text("[]")
    assert table(*runs) == rows


def test_maps_are_not_of_a_folder_that_was_remade_with_another_test_set(make, data, tmp_path):
    own = shutil.copytree(data, tmp_path / "own")
    run = Scored.load(make("a", 0.2, data=own), "test")
    text = held_out_of([run], data, []).text
    assert folder_for_model(run, text, data) == own
    shutil.copy(own / "raw/valid.src", own / "raw/test.src")
    assert folder_for_model(run, text, data) == data


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("test.json", '{"bleu": ', "test.json: damaged"),
        ("test.json", '{"bleu": "high"}', "test.json: damaged"),
        ("test.json", None, "has no test.json: score it"),
        ("test.hyp", "one line\n", "test.hyp has 1 lines, and 90 were scored"),
        ("run.json", None, "has no run.json"),
    ],
)
def test_bad_input_is_named_and_the_old_report_stays(make, tmp_path, name, content, cause):
    path = make("a", 0.2) / name
    path.write_text(content) if content else path.unlink()
    (tmp_path / "report.html").write_text("old")
    with pytest.raises(InputError, match=cause):
        report("a")
    assert (tmp_path / "report.html").read_text() == "old"


def test_names_stay_text_in_every_format(make, tmp_path):
    name = "=1+1 <img src=x> *a*|b_c & 100% \\input{x} 记忆"
    rows = table(make(name, 0.1), *(f"--out=t.{kind}" for kind in ("html", "md", "tex")))
    assert list(rows) == [f"'{name}"]
    html, markdown, latex = (
        (tmp_path / f"t.{kind}").read_text(encoding="utf-8") for kind in ("html", "md", "tex")
    )
    for page in Page(html), Page(MarkdownIt().enable("table").render(markdown)):
        assert name in page.texts
        assert all(address.startswith(("#", "data:")) for address in page.addresses)
    escaped = r"\textless{}img src=x\textgreater{} {*}a{*}\textbar{}b\_c \& 100\% "
    assert escaped + r"\textbackslash{}input\{x\} 记忆 & 1 & " in latex


def test_each_length_has_its_count_and_sacrebleus_score_and_interval(make, data, tmp_path):
    run = make("a", 0.2)
    report(run, "--lengths", "8", "--lines", "7")
    texts = Page((tmp_path / "report.html").read_text(encoding="utf-8")).texts
    sides = map(lines, (data / "raw/test.src", run / "test.hyp", data / "raw/test.tgt"))
    triples, cut = list(zip(*sides, strict=True)), sacrebleu.BLEU().tokenizer
    assert set(triples[6]) < set(texts)
    _, hyps, refs = zip(*(t for t in triples if len(cut(t[0]).split()) <= 8), strict=True)
    score = sacrebleu.BLEU(tokenize="zh").corpus_score(hyps, [refs], n_bootstrap=1000)
    counts = texts[texts.index("sentences") + 1 :][:2]
    assert counts == [str(len(hyps)), str(SENTENCES - len(hyps))]
    cell = next(text for text in texts if text.startswith(f"{score.score:.1f} ["))
    low, high = json.loads(cell.partition(" ")[2])
    assert (high - low) / 2 == pytest.approx(score._ci, abs=0.06)
