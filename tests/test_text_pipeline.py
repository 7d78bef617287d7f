import io
import json
import marshal
import random
import tempfile
from collections import Counter

import pytest
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.dictionary import subword_dictionary
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.subwords import Subwords, learn_codes, piece_text
from fairseq_memfusion.text.words import WordCutter

EXAMPLES = ["请在 Visual Studio Code 中打开", "12,480 kV·A", "R1/R2", "@@", "，。（）", ""]
SYMBOLS = ["<s>", "</s>", "<pad>", "<unk>", "madeupword0000"]
FRAGMENTS = [
    *EXAMPLES,
    *SYMBOLS,
    *"      \t\r\0\x1c\x85\xa0\u3000\u2028\u200b\u200d\ufeff\u0301￭␣␛@.,-()\"'“”„—a9",
    *["␛9", "</w>", "()", "relay", "PN结", "继电器", "हिन्दी", "ภาษาไทย", "カード", "👩🏽‍🎨"],
]


def random_lines(seed, count):
    rng = random.Random(seed)

    def fragment():
        code = rng.randrange(rng.choice([0x100, 0x3100, 0x110000]))
        unusable = code == 10 or 0xD800 <= code < 0xE000
        return rng.choice(FRAGMENTS) if unusable or rng.random() < 0.85 else chr(code)

    return ["".join(fragment() for _ in range(rng.randrange(12))) for _ in range(count)]


def trained(lines, merges=300, **options):
    cutter = WordCutter(**options)
    words = [word for line in lines for word in cutter.cut(line, "en")]
    codes = learn_codes(Counter(words), merges)
    symbols = subword_dictionary(Counter(Subwords(codes).cut(words)))
    return TextPipeline(
        "en",
        "zh-Hans",
        codes={"en": codes, "zh_Hans": codes},
        dictionaries={"en": symbols, "zh_Hans": symbols},
        **options,
    )


@pytest.fixture(scope="module")
def pipeline():
    return trained(random_lines(0, 500), user_dict=["PN结", "过流保护器 10 n", "石墨 0"])


@pytest.fixture(scope="module", params=["bpe", "tokenized", "words", "tokenized words"])
def any_pipeline(request, pipeline):
    if "words" in request.param:
        return TextPipeline("en", "zh-Hans", tokenized="tokenized" in request.param)
    return pipeline if request.param == "bpe" else trained(random_lines(0, 500), tokenized=True)


@pytest.mark.parametrize("lang", ["en", "zh-Hans"])
def test_any_line_comes_back_exactly(any_pipeline, lang):
    for line in FRAGMENTS + random_lines(1, 2000):
        pieces = any_pipeline.encode(line, lang)
        assert any_pipeline.decode(pieces) == line
        assert pieces == " ".join(pieces.split()), "fairseq would split it elsewhere"
        assert not set(pieces.split()) & set(SYMBOLS)


@pytest.mark.parametrize("lang", ["en", "zh-Hans"])
def test_spans_point_at_each_pieces_text(any_pipeline, lang):
    for line in FRAGMENTS + random_lines(6, 1000):
        pieces, spans = any_pipeline.encode(line, lang).split(), any_pipeline.spans(line, lang)
        assert spans == sorted(spans)
        escape, covered = "", []
        for piece, (start, end) in zip(pieces, spans, strict=True):
            text = piece.removesuffix("@@")
            if escape or text.startswith("␛"):
                escape += text
                if piece != text:
                    continue
                text, escape = chr(int(escape[1:], 16)), ""
            else:
                text = {"￭": "", "␣": " "}.get(piece, text)
            assert line[start:end] == text
            covered += range(start, end)
        assert len(covered) == len(set(covered))
        assert {c for i, c in enumerate(line) if i not in covered} <= {" "}


def test_spans_with_a_dictionary_that_has_no_marks():
    foreign = TextPipeline("en", "zh", dictionaries={"en": {"a": 1}, "zh": {"a": 1}})
    assert foreign.spans("  a\n a ,b ", "en") == [(2, 3), (5, 6), (7, 8), (8, 9)]


def test_piece_text():
    for symbol in *SYMBOLS, "￭", "␣", "␛A0":
        assert piece_text(symbol) == ("", False)
    assert [*map(piece_text, ["re@@", "lay", "@@@"])] == [("re", True), ("lay", False), ("@", True)]


def test_whatever_a_model_emits_is_one_line(pipeline):
    rng = random.Random(2)
    pieces = ["@@", "a@@", "a", "␛@@", "␛", "A", "␛A", "␛D800", "￭", "␣", '"', "电", *SYMBOLS]
    for _ in range(3000):
        text = pipeline.decode(" ".join(rng.choices(pieces, k=rng.randrange(8))))
        assert not any(part in text for part in ["\n", "@@", "␛", "￭", "␣", "<pad>", "madeup"])
        text.encode()
    assert pipeline.decode("re@@ lay <unk> tri@@") == "relay <unk> tri"


@pytest.mark.parametrize(
    ("lang", "line", "words"),
    [
        ("en", 'Set "low-power" mode (3.3 V), then R1/R2.', None),
        ("en", "Don't load .bin files at -40 or 12,480 kV·A!", None),
        ("de", "Das „Relais“ löst aus.", "Das „ Relais “ löst aus ."),
        ("hi", "यह हिन्दी है।", "यह हिन्दी है ।"),
        ("th", "ใช้ USB ได้", "ใช้ USB ได้"),
        ("ja", "カードを挿入する。", "カード を 挿入 する 。"),
        ("zh_Hans", "请在 Visual Studio 中打开“设置”。", "请 在 Visual Studio 中 打开 “ 设置 ” 。"),
    ],
)
def test_usual_spacing_costs_no_tokens(pipeline, lang, line, words):
    cut = pipeline.words.cut(line, lang)
    assert not {"￭", "␣"} & set(cut)
    assert words is None or cut == words.split()


@pytest.mark.parametrize("span", ["esp_wifi_start()", "ESP32-S3", "12,480 kV·A", "C++ v4.4"])
def test_latin_spans_are_cut_alike_on_both_sides(pipeline, span):
    pieces = pipeline.encode(span, "en")
    for line in f"调用 {span} 函数", f"调用{span}函数":
        assert f" {pieces} " in pipeline.encode(line, "zh-Hans")


def test_user_dictionary(pipeline):
    def cut(line):
        return " ".join(pipeline.words.cut(line, "zh"))

    assert cut("过流保护器和 PN结温度") == "过流保护器 和 PN结 温度"
    assert cut("NPN结").startswith("NPN ")
    assert cut("石墨") == "石 墨"


def test_jieba_is_silent_and_ignores_a_planted_cache(tmp_path, monkeypatch, capfd):
    (tmp_path / "jieba.cache").write_bytes(marshal.dumps(({"打": 0, "打开继": 9}, 9)))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert WordCutter().cut("打开继电器", "ZH") == ["打开", "继电器"]
    assert capfd.readouterr() == ("", "")


def test_characters_seen_in_training_are_known_in_any_position():
    pipeline = trained(["lower lowest newer", "lower widest"] * 3)
    symbols = pipeline.dictionaries["en"]
    rng = random.Random(3)
    for _ in range(300):
        parts = rng.choices(["low", "est", "er", "new", "\t", "  ", *"lowerstnid"], k=4)
        assert set(pipeline.encode("".join(parts), "en").split()) <= set(symbols)


@pytest.mark.parametrize("filtered", [False, True])
def test_pieces_are_those_of_subword_nmt(filtered):
    rng = random.Random(4)
    words = ["".join(rng.choices("abcde", k=rng.randint(1, 9))) for _ in range(600)]
    codes = learn_codes(Counter(words[:300]), 80)
    vocabulary = set(Subwords(codes).cut(words[:30])) if filtered else set()
    reference = BPE(io.StringIO("\n".join(codes)), vocab=vocabulary)
    assert Subwords(codes, vocabulary).cut(words) == reference.segment_tokens(words)


def test_codes_of_version_one():
    codes = ["l o", "lo w", "e r", "er </w>"]
    expected = BPE(io.StringIO("\n".join(codes))).segment_tokens(["lower", "slow"])
    assert Subwords(codes).cut(["lower", "slow"]) == expected


def test_a_saved_pipeline_can_be_moved(pipeline, tmp_path):
    (tmp_path / "a").mkdir()
    pipeline.save(tmp_path / "a")
    loaded = TextPipeline.load((tmp_path / "a").rename(tmp_path / "b"))
    for line in random_lines(5, 200):
        assert loaded.encode(line, "zh_Hans") == pipeline.encode(line, "zh_Hans")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("pipeline.json", None, "no pipeline.json"),
        ("pipeline.json", "{", "damaged"),
        ("pipeline.json", "[]", "damaged"),
        ("pipeline.json", json.dumps({"format_version": 1}), "damaged"),
        ("pipeline.json", json.dumps({"format_version": 3}), "newer"),
        ("codes.en.txt", "#version: 0.2\n", "codes.en.txt: damaged"),
        ("user_dict.txt", None, "user_dict.txt"),
        ("dict.en.txt", "a 1\nb\n", "dict.en.txt, line 2"),
    ],
)
def test_a_damaged_pipeline_is_refused(pipeline, tmp_path, name, text, message):
    pipeline.save(tmp_path)
    (tmp_path / name).unlink()
    if text is not None:
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        TextPipeline.load(tmp_path)


@pytest.mark.parametrize("seed", range(30))
def test_the_codes_are_those_that_subword_nmt_learns(seed):
    rng = random.Random(seed)
    alphabet = "aab电<w/>😀"[: rng.randint(3, 9)]  # few letters make ties, and runs like aaaa
    words = ("".join(rng.choices(alphabet, k=rng.randint(2, 9))) for _ in range(150))
    counts = {word: rng.choice([1, 1, 2, 3, 50]) for word in words if "</w>" not in word}
    codes = io.StringIO()
    learn_bpe([f"{word} {n}" for word, n in counts.items()], codes, 120, is_dict=True)
    assert learn_codes(counts, 120) == codes.getvalue().splitlines()
