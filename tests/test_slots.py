"""What is copied, what a glossary matches, and how slots go into a text and come out again."""

import logging
import random
from collections import Counter

import pytest
from corpus_files import FORMATS

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.evaluation.kept import numbers_kept, terms_kept
from fairseq_memfusion.text.dictionary import subword_dictionary
from fairseq_memfusion.text.glossary import load_glossary
from fairseq_memfusion.text.lessons import Lessons
from fairseq_memfusion.text.lexicon import Lexicon
from fairseq_memfusion.text.literals import find_literals
from fairseq_memfusion.text.marking import Marker
from fairseq_memfusion.text.normalize import Normalizer
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.segments import Lengths, Segmenter
from fairseq_memfusion.text.slots import SLOT_SYMBOLS, SLOTS, TERM_END

LANGS = "en", "zh"
KNOWN = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.,:;-_()/%'的是人，。Łódź→"
SYMBOLS = subword_dictionary(Counter([*KNOWN, "USB", "note"]))
PIPELINE = TextPipeline(
    *LANGS,
    normalizer=Normalizer(tidies=True),
    codes=dict.fromkeys(LANGS, ("#version: 0.2",)),
    dictionaries=dict.fromkeys(LANGS, SYMBOLS),
)
LITERALS = [
    *("≥3.0 V", "≤-5 dB", "$25", "2×10⁻⁶ A", "10³ mm²", "I²C", "AA:BB:CC:DD:EE:FF", "%%"),
    *("3.3 V", "±0.5%", "1,250.50 kg", "-40 °C", "3.0-3.6 V", "10 kΩ", "2.4GHz", "5 m/s", "12:30"),
    *("ESP32-S3-WROOM-1", "esp_wifi_start()", "motor.init(a, 2)", "0x1F", "v1.2.3", "802.11n"),
    *("FreeRTOS", "ESP-IDF", "main.c", "std::vector", "C++", "--port", "README.MD"),
    *("/dev/ttyUSB0", "components/esp_wifi/main.c", "https://a.example/b?c=1#d", "me@a.example"),
    *("{count}", "{0}", "{{ name }}", "${HOME}", "%s", "%1$s", "%(name)s", "%.2f", "<b>", "`a b`"),
]
TERMS = {
    **{"motor": "电机", "stepper motor": "步进电机", "open-loop": "开环", "battery": "电池"},
    **{
        "bus": "总线",
        "CAN": "控制器局域网",
        "LED": "发光管",
        "5 V supply": "五伏电源",
        "I2C bus": "I2C 总线",
    },
}


def copied(text, lang="en", glossary=None):
    segment = Marker(PIPELINE, lang, True, True, glossary)(text)
    return [span.text for _, span in segment.slots]


@pytest.mark.parametrize(
    "frame", ["Use {}.", "{}, then", "it (see {}) is", "电压是{}。", "是 {} 的"]
)
def test_each_literal_is_found_whole_wherever_it_stands(frame):
    for literal in LITERALS:
        assert [span.text for span in find_literals(frame.format(literal))] == [literal]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The well-known, up-to-date and/or 2nd one, e.g. this, i.e. that. U.S. I/O", []),
        ("a 16-bit non-ESP32-based 32bit board", ["16", "ESP32", "32"]),
        ("ESP32/ESP8266's 50% share of 5 Amplifiers", ["ESP32", "ESP8266", "50%", "5"]),
        ("NOTE: USB and JTAG have GPIOs", ["JTAG", "GPIO"]),
        ("DO NOT DISCONNECT", []),
        ("It is ☃ in Kraków", ["☃", "Kraków"]),
        ("3.6 million, 2 billion and 12 thousand", ["360万", "20亿", "1.2万"]),
        (".5 million, 1/2 million, 3 or 5 million", []),
        ("3 to 5 million, 500-2 million, ≥$1.5 million", ["300万-500万", "500-200万", "≥$150万"]),
        ("Łódź and x → y", ["Łódź", "→"]),
        ("a note-note-note in esp-iot-solution", ["esp-iot-solution"]),
        ("a 3-to-8 decoder of the mid-1990s, at 1 000 V", ["3", "8", "1 000 V"]),
        ("5 MİLLİON", ["5", "MİLLİON"]),
    ],
)
def test_prose_is_translated_and_the_rest_copied(text, expected):
    assert copied(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3.6亿人", ["360 million"]),
        ("12万，3到5万", ["120,000", "30,000-50,000"]),
        (
            "3亿5000万，1万5，2万亿，3千万，5千人",
            ["350 million", "15,000", "2 trillion", "30 million", "5,000"],
        ),
        ("20多万，3千多万，一亿2000万，3万五千，3、5万", []),
        ("100万用户，2019百度，100万2020年", ["1 million", "2019", "1 million", "2020"]),
        ("2023年3月5日", ["2023", "5"]),
        ("5千克，2 万用表", ["5", "2"]),
    ],
)
def test_chinese_number_words_are_worked_out_or_left_to_the_model(text, expected):
    assert copied(text, "zh") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Stepper  Motors and a MOTOR's batteries", ["步进电机", "电机", "电池"]),
        ("motorway, remotor, motor_id, motor.init() and https://a.example/motor", []),
        ("open loop, open-loop, motor-driven", ["开环", "开环", "电机"]),
        ("It can lead; it led. CAN buses drive LEDs", ["控制器局域网", "总线", "发光管"]),
        ("the I2C bus", ["I2C 总线"]),
        ("a 3.5 V supply, a 5 V supply, the stepper-motor-bus", ["五伏电源", "步进电机", "总线"]),
    ],
)
def test_a_glossary_matches_the_longest_whole_term(text, expected):
    assert load_glossary(TERMS, LANGS).translations(text) == expected


def test_a_chinese_term_does_not_match_inside_another_word():
    glossary = load_glossary({"电机": "motor", "霍尔传感器": "Hall sensor"}, ("zh", "en"))
    assert glossary.translations("发电机和电机的霍尔传感器") == ["motor", "Hall sensor"]


@pytest.mark.parametrize("ending", FORMATS)
def test_a_glossary_is_read_from_any_format_in_both_directions(write, ending):
    path = write(f"terms.{ending}", FORMATS[ending](list(TERMS.items())))
    assert load_glossary(path, LANGS).translations("a stepper motor") == ["步进电机"]
    assert load_glossary(path, LANGS[::-1]).translations("步进电机") == ["stepper motor"]


def test_a_spreadsheets_quotes_are_no_part_of_a_term(write):
    path = write("terms.tsv", '"motor"\t"电机"\n"5"" disk"\t五英寸盘\n')
    assert load_glossary(path, LANGS).translations('a motor, a 5" disk') == ["电机", "五英寸盘"]


def test_headings_blanks_and_second_translations_are_not_terms(write, caplog):
    path = write("terms.csv", "Term,Translation\nmotor,电机\npin,\nbus,总线\nmotor,马达\n")
    with caplog.at_level(logging.WARNING):
        assert load_glossary(path, LANGS).translations("term, motor, pin") == ["电机"]
    assert "line 3 is not used" in caplog.text
    assert "line 5: 'motor' has another translation on line 2" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("motor\t电机\nbus 总线\npin\t引脚\n", "line 2: no tab"),
        ("Wi-Fi\tWLAN\n", "a first row that names en and zh"),
        (f"motor\t电机\n{'a' * 301}\t长\n", "line 2: a term has at most 300"),
    ],
)
def test_a_bad_glossary_is_refused_with_its_cause(write, content, message):
    with pytest.raises(InputError, match=message):
        load_glossary(write("terms.tsv", content), LANGS)


def test_filling_the_slots_of_a_copy_gives_the_line_back():
    rng = random.Random(1)
    parts = [*LITERALS, "a", "16-bit", "␛name0", "␣", "@@", "<unk>", "是", "，", "☃", "(", "7"]
    marker = Marker(PIPELINE, "en", True, True)
    for _ in range(300):
        text = " ".join(rng.choices(parts, k=rng.randrange(1, 60)))
        segment = marker(text)
        words, missing = segment.fill(segment.marked)
        assert not missing
        assert PIPELINE.words.join(words).replace(" ", "") == text.replace(" ", "")


def test_slots_are_spaced_as_words_and_the_lost_ones_are_named():
    glossary = load_glossary({"电机": "motor"}, ("zh", "en"))
    segment = Marker(PIPELINE, "zh", True, True, glossary)("电机是%s的/dev/tty0，7。")
    term, name, path, number = (symbol for symbol, _ in segment.slots)
    words, missing = segment.fill([term, "is", name, "in", path, path, "."])
    assert PIPELINE.words.join(words) == "Motor is %s in /dev/tty0."
    assert missing == [("7", "7")]
    assert number in SLOTS["number"]


def test_a_model_cannot_glue_a_slot_into_another_number():
    segment = Marker(PIPELINE, "en", True, True)("3.3 or 5 and ESP32")
    one, other, name = (symbol for symbol, _ in segment.slots)
    words, _ = segment.fill(["是", "￭", one, "￭", other, "￭", "0", "，", name, "￭", "a"])
    assert PIPELINE.words.join(words) == "是3.3 5 0，ESP32 a"


@pytest.mark.parametrize(
    ("pieces", "is_honoured"),
    [
        ("电机 是 电@@ 机 ␛number0", True),
        ("电机 是 发@@ 电机 ␛number0", False),
        ("电机 是 ␛number0", False),
        ("电机 是 电机", False),
    ],
)
def test_a_trial_passes_only_with_each_term_as_a_word_of_its_own(pieces, is_honoured):
    words = dict.fromkeys(LANGS, SYMBOLS | {"电机": 1})
    pipeline = TextPipeline(*LANGS, codes=PIPELINE.codes, dictionaries=words)
    marker = Marker(pipeline, "en", True, True, load_glossary(TERMS, LANGS))
    assert marker("a bus").trial is None  # the model could not write its translation
    assert marker("a motor is a motor is 5 motors").trial is None  # too many to hope for
    trial = marker("a motor is 5 motors").trial
    assert [symbol for symbol, _ in trial.slots] == ["␛number0"]
    assert trial.is_honoured(pieces.split()) == is_honoured


def test_a_term_in_a_compound_leaves_the_model_a_word_that_it_knows():
    marked = Marker(PIPELINE, "en", True, True, load_glossary(TERMS, LANGS))(
        "a motor-driver"
    ).marked
    assert PIPELINE.decode(" ".join(marked[marked.index(TERM_END) :])) == "driver"


@pytest.mark.parametrize("terms", [{"motor": None}, [("motor", "电机")], {"电机": "motor"}])
def test_a_bad_mapping_is_refused(terms):
    with pytest.raises(InputError, match="the glossary"):
        load_glossary(terms, LANGS)


def test_a_crowded_line_gives_no_two_texts_one_symbol():
    marker = Marker(PIPELINE, "en", True, True)
    listed = ", ".join(map(str, range(30)))
    assert copied(f"Use 5 V if it is {listed} or 77") == ["5 V", listed, "77"]
    slots = marker(" or ".join(map(str, range(19))) + " or a_b").slots
    assert len({symbol for symbol, _ in slots}) == len(slots) == 20


def test_no_sentence_ends_inside_a_slot():
    marker = Marker(PIPELINE, "en", True, True, load_glossary({"max. current": "最大电流"}, LANGS))
    first = "Call System.Console.WriteLine() at https://a.example/s?Q=1 for the Max. Current."
    segments = Segmenter(marker, Lengths(999, 999))(f"{first} Then stop.")
    assert [segment.text for segment in segments] == [first, "Then stop."]


def test_a_long_sentence_is_never_cut_inside_a_slot():
    url = "https://a.example/" + "b/" * 40
    marker = Marker(PIPELINE, "en", True, True, load_glossary(TERMS, LANGS))
    segments = Segmenter(marker, Lengths(20, 24))(f"ab cd {url} ef a stepper motor gh " * 5)
    assert len(segments) > 4
    assert all(len(segment.marked) < 24 for segment in segments)
    assert [span.text for s in segments for _, span in s.slots] == [url, "步进电机"] * 5


def test_lessons_put_a_slot_on_both_sides_and_for_a_true_translation():
    rng = random.Random(2)
    words = {
        f"{a}{b}x": chr(0x4E00 + 7 * n)
        for n, (a, b) in enumerate(
            zip("bcdfghjklm" * 3, "a" * 10 + "e" * 10 + "o" * 10, strict=True)
        )
    }
    pairs = []
    for n in range(1500):
        source = rng.sample(sorted(words), 4)
        pairs.append(([*source, f"id_{n}", "9"], [f"id_{n}", *map(words.get, source[::-1])]))
    lessons, lengths, used = Lessons(PIPELINE, Lexicon(pairs)), Counter(), set()
    for pair in pairs:
        source, target = lessons.with_slots(pair, lessons.literals(*pair), True, rng)
        assert source[-1] == "9"  # the target lacks it
        assert source[-2] == target[0] and target[0] in SLOTS["name"]
        used.update(source)
        for place, symbol in enumerate(source):
            if symbol in SLOTS["term"]:
                term = source[place + 1 : source.index(TERM_END, place)]
                lengths[len(term)] += 1
                at = target.index(symbol)
                target[at : at + 1] = map(words.get, term[::-1])
        assert target[1:] == pair[1][1:]
    assert min(lengths[1], lengths[2]) > 200
    assert used >= set(SLOT_SYMBOLS) - set(SLOTS["number"])


def test_the_shares_count_only_what_is_there_whole():
    sources = ["Set GPIO4 to 3.3 V twice: GPIO4, for 2 s.", "A 16-bit esp_err_t is %s"]
    refs = ["将GPIO4设为3.3V两次：GPIO4，两秒。", "16 位的 esp_err_t 是 %s"]
    hyps = ["将 GPIO4 设为 13.3 V：GPIO45", "16位的esp_err_t是%s"]
    assert numbers_kept(sources, hyps, refs) == {"kept": 4, "of": 6, "percent": 400 / 6}
    wanted = [["电机", "步进电机"], ["pin", "bus"]]
    assert terms_kept(wanted, ["步进电机", "Pin spins a Modbus"])["kept"] == 2
    assert numbers_kept(["at -5 V"], ["在 5 V"], ["在-5V"])["percent"] == 0
    assert numbers_kept(["a"], ["b"], ["c"])["percent"] is None
