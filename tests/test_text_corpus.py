import gzip

import pytest

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.columns import order_by_names
from fairseq_memfusion.text.corpus import read_corpus

EN = ['"Trip the relay', "Open ESP-IDF\r now"]
ZH = ['"使继电器跳闸', "打开 ESP-IDF"]
TABLE = "".join(f"{en}\t{zh}\n" for en, zh in zip(EN, ZH, strict=True))


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        data = (text if isinstance(text, str) else "\n".join(text)).encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return tmp_path / name

    return write


def sides(corpus):
    return [pair.source for pair in corpus.pairs], [pair.target for pair in corpus.pairs]


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace("\n", "\tdoc 7\n"),
        "\n" + TABLE.replace("\n", "\n\t\n"),
        "English\tZH-CN\n" + TABLE,
        "source\ttarget\n" + TABLE,
        "Manual\t\nedition 2\n\nen\tzh\n" + TABLE,
        "id\tzh\ten\n" + "".join(f"7\t{zh}\t{en}\n" for en, zh in zip(EN, ZH, strict=True)),
    ],
)
@pytest.mark.parametrize("zh", ["zh", "ZH", "zh_Hans"])
def test_a_table_is_read_in_either_direction(write, text, zh):
    path = write("pairs.tsv", text)
    assert sides(read_corpus([path], ("en", zh))) == (EN, ZH)
    assert sides(read_corpus([path], (zh, "en"))) == (ZH, EN)


def test_aligned_files_and_prefixes(write, tmp_path):
    en, zh = write("a.en", EN), write("a.zh-Hans.gz", ZH)
    for paths in [en, zh], [zh, en], [tmp_path / "a"], [write("b.src", EN), write("b.tgt", ZH)]:
        assert sides(read_corpus(paths, ("zh_Hans", "en"))) == (ZH, EN)


def test_one_script_goes_by_names_then_position_and_says_so(write):
    table, langs = write("a.tsv", "relay\tRelais\n"), ("de", "en")
    guessed = read_corpus([table], langs)
    assert sides(guessed) == (["relay"], ["Relais"])
    assert "--columns en,de" in guessed.notes[0]
    right = (["Relais"], ["relay"])
    assert sides(read_corpus([table], langs, order_by_names(["en", "de"], langs))) == right
    assert sides(read_corpus([write("a.en", "relay"), write("a.de", "Relais")], langs)) == right


@pytest.mark.parametrize(
    ("other", "text"), [("ru", "реле"), ("ja", "これは継電器です"), ("zh", "继电器")]
)
def test_other_scripts_tell_the_columns_too(write, other, text):
    path = write("a.tsv", f"리레이\t{text}\n")
    assert sides(read_corpus([path], (other, "ko"))) == ([text], ["리레이"])


def test_an_unclear_split_follows_the_training_data(write):
    train = read_corpus([write("train.tsv", TABLE)], ("zh", "en"))
    valid = read_corpus([write("valid.tsv", "5 volts\t5 V\n")], ("zh", "en"), train=train)
    assert sides(valid) == (["5 V"], ["5 volts"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE + "relay,继电器\n", "line 3: no tab"),
        ("1\t继电器\trelay\n", "--columns"),
        ("1\trelay\t继电器\n", "--columns"),
        (TABLE.replace("\n", "\r"), "CR alone"),
        ("en\tzh\n\n", "no sentence pairs"),
    ],
)
def test_unclear_tables_are_refused(write, text, message):
    with pytest.raises(InputError, match=message):
        read_corpus([write("a.tsv", text)], ("en", "zh"))


@pytest.mark.parametrize(
    ("text", "columns", "warning"),
    [
        (TABLE + "a\tb\t甲\n", None, "first on line 3"),
        ('"relay"\t"继电器"\n', None, "in quotes"),
        (TABLE, (1, 0), "scripts say the opposite"),
    ],
)
def test_doubtful_tables_get_a_warning(write, text, columns, warning):
    assert warning in read_corpus([write("a.tsv", text)], ("en", "zh"), columns).notes[-1]


def test_files_that_do_not_belong_together_are_refused(write, tmp_path):
    for paths, message in [
        ([write("a", EN), write("b", [*ZH, "多"])], r"2 lines but .* 3"),
        ([write("a.tsv", TABLE), write("b.tsv", TABLE)], "one TSV file"),
        ([tmp_path / "absent"], "no such file"),
    ]:
        with pytest.raises(InputError, match=message):
            read_corpus(paths, ("en", "zh"))
