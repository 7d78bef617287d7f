"""Long lines are cut where a reader would cut them, and lose nothing."""

import random

import pytest

from fairseq_memfusion.text.marking import Marker
from fairseq_memfusion.text.normalize import Normalizer
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.segments import Lengths, Segmenter

WORDS = TextPipeline("en", "zh", normalizer=Normalizer(tidies=True))
CHARACTERS = TextPipeline("en", "zh", codes={"en": ["#version: 0.2"], "zh": ["#version: 0.2"]})
PARTS = ["Relay", "trips", "3.3 V", ". ", ", ", "。", "，", "继电器", "“", "”", " ", "\t", "\r"]
PARTS += ["😀", "e.g.", "http://a.b/" + "c" * 30, "\u2028", "</s>", "@@", "␛", "(", ")"]


def texts(line, usual, longest, lang="en", sentences=1, counts=True):
    segmenter = Segmenter(Marker(WORDS, lang), Lengths(usual, longest, sentences), counts)
    return [segment.text for segment in segmenter(line)]


def test_a_line_stays_whole_only_if_training_had_as_many_tokens_and_sentences():
    line, parts = "It trips. It resets.", ["It trips.", "It resets."]
    assert texts(line, 7, 7, sentences=2) == texts(line, 7, 7, counts=False) == [line]
    assert texts(line, 6, 7, sentences=2) == texts(line, 6, 7, counts=False) == parts
    assert texts(line, 99, 99) == parts


@pytest.mark.parametrize(("known", "read"), [("é", "é"), ("", "é"), ("e\u0301", "e\u0301")])
def test_accents_are_read_as_the_model_learnt_them(known, read):
    words = {"en": dict.fromkeys(["e", *known], 1), "zh": {"e": 1}}
    segmenter = Segmenter(Marker(TextPipeline("en", "zh", dictionaries=words), "en"), Lengths(9, 9))
    assert segmenter("cafe\u0301")[0].text == f"caf{read}"


@pytest.mark.parametrize("line", ["", " ", "\t\u3000", "\u200b"])
def test_a_blank_line_has_no_segments(line):
    assert texts(line, 5, 5) == []


def test_numbers_and_abbreviations_end_no_sentence():
    first, second = "Apply 3.3 V, e.g. as in Fig. 2 of main.c here.", "Then wait."
    assert texts(f"{first} {second}", 5, 50) == [first, second]
    assert texts("电压为 3.3 V。请等待！好吗？", 4, 50, "zh") == [
        "电压为 3.3 V。",
        "请等待！",
        "好吗？",
    ]


def test_a_sentence_is_cut_only_if_none_in_training_was_as_long_and_then_at_a_clause():
    line = "When the load is far too high, the relay trips and the lamp goes off"
    assert texts(line, 10, 17) == [line]
    assert texts(line, 10, 16) == ["When the load is far too high,", line.split(", ")[1]]


@pytest.mark.parametrize("seed", range(40))
def test_every_segment_fits_and_no_text_is_lost(seed):
    rng = random.Random(seed)
    line, lang = "".join(rng.choices(PARTS, k=rng.randint(1, 120))), rng.choice(["en", "zh"])
    usual = rng.randint(2, 40)
    segments = Segmenter(Marker(CHARACTERS, lang), Lengths(usual, usual + 6))(line)
    assert all(0 < len(segment.pieces) < usual + 6 for segment in segments)
    assert "".join("".join(s.text for s in segments).split()) == "".join(line.split())


def test_unusual_spaces_and_very_long_chinese():
    line = "A\x85.\xa0ª It trips. A\u3000. It resets."
    assert len(Segmenter(Marker(CHARACTERS, "en"), Lengths(5, 50))(line)) > 1
    assert texts("继电器（好。）动作。" * 2000, 4, 50, "zh")[-1].endswith("动作。")


def test_a_word_without_end_and_half_a_character():
    segments = Segmenter(Marker(CHARACTERS, "en"), Lengths(50, 60))("a" * 20_000 + "\ud83d")
    assert 400 <= len(segments) < 450


def test_a_few_outliers_do_not_set_the_usual_length():
    assert Lengths.of([10] * 5000 + [300, 2000], 1024) == Lengths(10, 1024)
    for paragraphs, sentences in ((5, 1), (50, 3)):
        lines = ["One. Two. Three."] * paragraphs + ["One."] * (100 - paragraphs)
        assert Lengths.of([9] * 100, 1024, lines, "en").sentences == sentences


def test_a_unit_ends_a_sentence_and_an_initial_does_not():
    assert texts("It has 5 V. Ask J. Doe.", 99, 99) == ["It has 5 V.", "Ask J. Doe."]
