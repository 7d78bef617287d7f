import gzip
import json
import subprocess
import sys

import pytest
import sacrebleu

from fairseq_memfusion.cli.score import main
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.evaluation.scores import Scorer, bleu_tokenizer, language_mismatch

ZH_REFS = ["过载时，继电器会动作。", "请在 Visual Studio Code 中打开项目。", "额定电压为 220 V。"]
ZH_HYPS = ["过载时继电器动作。", "在 Visual Studio Code 中打开该项目。", ""]
EN_REFS = ["The relay trips on overload.", "Open the project, then build it.", "It is 220 V."]
EN_HYPS = ["The relay trips on an overload.", "Open the project and build it.", "220 V"]
JA_REFS = ["過負荷になるとリレーが動作します。"]


@pytest.fixture
def files(tmp_path):
    def write(hyps, refs):
        for name, lines in (("hyp", hyps), ("ref", refs)):
            (tmp_path / name).write_text("".join(f"{x}\n" for x in lines), encoding="utf-8")
        return ["--hyp", str(tmp_path / "hyp"), "--ref", str(tmp_path / "ref")]

    return write


@pytest.mark.parametrize(
    ("codes", "plain", "tokenized"),
    [
        ("zh ZH zh-Hans zh_CN zh_TW.UTF-8 zho zho_Hant cmn yue Chinese", "zh", "zh"),
        ("ja ja_JP jpn_Jpan ko th lo km my bo", "char", "none"),
        ("en de pt-BR ru ar vi zu src", "13a", "none"),
    ],
)
def test_tokenizer(codes, plain, tokenized):
    for code in codes.split():
        assert (bleu_tokenizer(code), bleu_tokenizer(code, True)) == (plain, tokenized), code


@pytest.mark.parametrize(
    ("lang", "tokenized", "tokenizer", "hyps", "refs"),
    [
        ("zh", False, "zh", ZH_HYPS, ZH_REFS),
        ("en", False, "13a", EN_HYPS, EN_REFS),
        ("en", True, "none", EN_HYPS, EN_REFS),
        ("ja", False, "char", ["過負荷でリレーが動作します。"], JA_REFS),
    ],
)
def test_scores_equal_sacrebleus(lang, tokenized, tokenizer, hyps, refs):
    scores = Scorer(lang, tokenized).score(hyps, refs)
    assert scores["bleu"] == sacrebleu.corpus_bleu(hyps, [refs], tokenize=tokenizer).score > 0
    assert scores["chrf"] == sacrebleu.corpus_chrf(hyps, [refs]).score
    assert f"|tok:{tokenizer}|" in scores["bleu_signature"]
    assert Scorer(lang, tokenized).signatures() == (
        scores["bleu_signature"],
        scores["chrf_signature"],
    )


def test_statistics_add_up_over_batches():
    scorer = Scorer("zh")
    batches = [scorer.statistics(ZH_HYPS[a:b], ZH_REFS[a:b]) for a, b in ((0, 2), (2, 2), (2, 3))]
    totals = [float(sum(column)) for column in zip(*batches, strict=True)]
    whole = scorer.score(ZH_HYPS, ZH_REFS)
    assert scorer.from_statistics(totals) == (whole["bleu"], whole["chrf"])
    assert scorer.from_statistics(batches[1]) == (0, 0)


def test_the_scorer_drops_no_sentence():
    with pytest.raises(ValueError, match="2 hypotheses for 3 references"):
        Scorer("zh").score(ZH_HYPS[:2], ZH_REFS)


@pytest.mark.parametrize("tokenized", [False, True])
def test_sacrebleu_does_not_warn_about_tokenized_text(caplog, tokenized):
    Scorer("en", tokenized).score(["it trips ."] * 100, ["it trips ."] * 100)
    assert not caplog.records


@pytest.mark.parametrize(
    ("refs", "lang", "tokenized", "reason"),
    [
        (ZH_REFS, "en", False, "looks like 'zh'"),
        (ZH_REFS, "cn", True, "looks like 'zh'"),
        (ZH_REFS * 5, "ja", False, "looks like 'zh'"),
        (JA_REFS, "zh", False, "looks like 'ja'"),
        (JA_REFS, "jp", False, "looks like 'ja'"),
        (JA_REFS, "ja", True, "no spaces"),
        (["계전기가 동작합니다."], "kr", False, "looks like 'ko'"),
        (["รีเลย์ทำงาน"], "en", False, "looks like 'th'"),
        (EN_REFS, "zh", False, "not in the script"),
    ],
)
def test_a_language_that_does_not_fit_is_named(refs, lang, tokenized, reason):
    assert reason in language_mismatch(refs, lang, tokenized)


@pytest.mark.parametrize(
    ("refs", "lang", "tokenized"),
    [
        (["运行 make clean all and flash"], "zh", False),
        (["The word 继电器 means relay in Chinese."], "en", False),
        (["Реле срабатывает."], "ru", False),
        (["過負荷 に なる と リレー が 動作 し ます 。"], "ja", True),
        (["定格電圧"], "ja", False),
        (["220"], "zh", False),
    ],
)
def test_mixed_text_is_accepted(refs, lang, tokenized):
    assert language_mismatch(refs, lang, tokenized) is None


def test_the_command_agrees_with_sacrebleus(files, tmp_path, capsys):
    _, hyp, _, ref = files(ZH_HYPS, ZH_REFS)
    options = ["-tok", "zh", "-m", "bleu", "chrf", "-w", "4", "-f", "json"]
    command = [sys.executable, "-m", "sacrebleu", ref, "-i", hyp, *options]
    bleu, chrf = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    zipped = tmp_path / "ref.gz"
    zipped.write_bytes(gzip.compress("\r\n".join(ZH_REFS).encode("utf-8-sig")))

    main(["--hyp", hyp, "--ref", str(zipped), "--lang", "zh", "--json"])
    assert json.loads(capsys.readouterr().out) == {
        "bleu": pytest.approx(bleu["score"], abs=1e-4),
        "chrf": pytest.approx(chrf["score"], abs=1e-4),
        "bleu_signature": bleu["signature"],
        "chrf_signature": chrf["signature"],
        "sentences": 3,
    }
    main(["--hyp", hyp, "--ref", ref, "--lang", "zh"])
    out, err = capsys.readouterr()
    assert f"BLEU {bleu['score']:.4f}  {bleu['signature']}\n" in out
    assert not err


@pytest.mark.parametrize(
    ("hyps", "refs", "lang", "message"),
    [
        (ZH_HYPS[:2], ZH_REFS, "zh", "hyp has 2 lines but .*ref has 3 lines"),
        (ZH_REFS, [*ZH_REFS, ""], "zh", r"ref has 4 lines \(1 blank\)"),
        (["\r".join(ZH_REFS)], ZH_REFS, "zh", "hyp, line 1: lines end in a lone CR"),
        ([], ZH_REFS, "zh", "hyp is empty"),
        (ZH_HYPS, ["", " ", ""], "zh", "ref is empty"),
        (ZH_HYPS, [f"Text.\t{x}" for x in ZH_REFS], "zh", "ref, line 1: tab-separated"),
        ([f"D-0\t-0.5\t{x}" for x in ZH_HYPS], ZH_REFS, "zh", "hyp, line 1: tab-separated"),
        (ZH_HYPS, ZH_REFS, "cn", "ref: the text looks like 'zh', not 'cn'"),
    ],
)
def test_the_command_refuses(files, hyps, refs, lang, message):
    with pytest.raises(InputError, match=message):
        main([*files(hyps, refs), "--lang", lang])


def test_a_stray_tab_is_a_space(files, capsys):
    main([*files(EN_REFS, [*EN_REFS[:2], "It is\t220 V."]), "--lang", "en"])
    assert "BLEU 100.0000" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("hyp", "ref", "warning"),
    [
        ("The re@@ lay trips.", "The relay trips.", "hyp has BPE marks"),
        ("▁The ▁relay", "The relay", "hyp has SentencePiece marks"),
        ("The relay trips.", "The relay trips .", "ref looks tokenized"),
        ("Es lo\u0308st aus.", "Es löst aus.", "hyp has decomposed letters"),
        ("The relay trips.", "Das Relais löst aus.;The relay trips.", "ref is 2.3 times as long"),
    ],
)
def test_the_command_warns_of_files_in_different_forms(files, capsys, hyp, ref, warning):
    main([*files([hyp], [ref]), "--lang", "en"])
    assert warning in capsys.readouterr().err
