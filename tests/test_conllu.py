import gzip
from pathlib import Path

import pytest

from fairseq_memfusion.cli import preprocess_begin
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.alignment import Word, align
from fairseq_memfusion.text.analysis import Analysis
from fairseq_memfusion.text.conllu import read_conllu
from fairseq_memfusion.text.pairs import Corpus, Pair


def conllu(short):
    """Lines of `ID FORM UPOS HEAD` in full, with | between them."""
    rows = (line.split() for line in short.split("|"))
    return "".join(
        "{}\t{}\t_\t{}\t_\t_\t{}\t_\t_\t_\n".format(*row) if row else "\n" for row in rows
    )


def read(tmp_path, text, sources=("Don't stop.", "", "Go. Now"), name="a.conllu"):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    pairs = [Pair(source, "", "a.en", line) for line, source in enumerate(sources, 1)]
    parses = read_conllu(tmp_path / name, Corpus(pairs))
    return {pair.line: words for pair, words in parses.items()}


CLEAN = conllu("1 Do AUX 3|2 n't PART 3|3 stop VERB 0|4 . PUNCT 3||1 Go VERB 0|2 . _ 1||1 Now X _|")
WORDS = {
    1: [
        Word(0, 2, "AUX", "", 2),
        Word(2, 5, "PART", "", 2),
        Word(5, 9, "VERB", "", 2),
        Word(9, 10, "PUNCT", "", 2),
    ],
    2: [],
    3: [Word(0, 2, "VERB", "", 0), Word(2, 3, "", "", 0), Word(3, 6, "X", "", None)],
}
SAVED = {
    "clean": CLEAN,
    "BOM": "\ufeff" + CLEAN,
    "joined files": CLEAN.replace("\n\n", "\n\n\ufeff"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "no final newline": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n\n", "\n\n \n\t\t\n"),
    "trailing tabs": CLEAN.replace("_\n", "_\t\n"),
    "comments": "# newdoc\n\n# sent_id = 1\n" + CLEAN.replace("\n\n", "\n\n# text = ?\n"),
    "multiword token": conllu("1-2 Don't _ _") + CLEAN,
    "empty nodes": conllu("0.1 you PRON _") + CLEAN.replace("4\t.", conllu("3.1 it X _") + "4\t."),
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(tmp_path, form):
    assert read(tmp_path, SAVED[form]) == WORDS


def test_gzip(tmp_path):
    assert read(tmp_path, gzip.compress(CLEAN.encode()), name="a.conllu.gz") == WORDS


def test_a_contraction_that_does_not_spell_its_words(tmp_path):
    text = conllu("1 Geh VERB 0|2-3 zum _ _|2 zu ADP 4|3 dem DET 4|4 Motor NOUN 1")
    words = read(tmp_path, text, ["Geh zum Motor"])[1]
    rows = align(words, "upos", "Geh zum Motor", [(0, 3), (4, 7), (8, 13)])
    assert rows == [("VERB", 0, 0), ("ADP", 1, 2), ("NOUN", 2, 0), ("</s>", 0, 0)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"1: the sentences end, with none for 'a b' in a\.en, line 1"),
        (conllu("1 a X 0"), "1: the sentences end, with none for 'b'"),
        (conllu("1 a X 0|2 c X 1"), r"2: 'c', but a\.en, line 1 has 'b'"),
        (conllu("1 a X 0|2 ｂ X 1"), "2: 'ｂ' is in another Unicode form"),
        (conllu("1 a X 0|2 b X 1|3 c X 1"), "3: the sentence goes on with 'c'"),
        (conllu("1 ab X 0||1 c X 0"), r"3: a sentence after a\.en ends"),
        (conllu("1 a X 0|1 b X 0"), "2: expected word 2, not '1'"),
        (conllu("one a X 0"), "1: expected word 1, not 'one'"),
        (conllu("1 a X 0|2 b X 3"), "2: the head is '3'"),
        (conllu("1 a X 0|2 b X 2"), "2: the word is its own head"),
        (conllu("1 a X 2|2 b X 1"), "1: the heads form a cycle"),
        (conllu("1-2 ab _ _|1 a X 0"), "1: the sentence ends before the words of this range"),
        (conllu("1 a X 0").replace("a", ""), "1: column 2, the word itself, is empty"),
        (CLEAN.replace("\t", " "), "1: CoNLL-U has 10 columns with tabs between, not 1"),
        (CLEAN.replace("\n", "\r"), "1: a line ends in CR alone"),
        (CLEAN.encode("utf-16"), "1: not UTF-8"),
    ],
)
def test_mistakes_name_the_file_line_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"a\.conllu, line {message}"):
        read(tmp_path, text, ["a b"])


@pytest.fixture
def begin(tmp_path, monkeypatch):
    """Each line's first word is its own tag. The fourth is too long for --max-length 2."""
    monkeypatch.chdir(tmp_path)
    lines = [f"{first} 号" + " 线" * (first == "丁") for first in "甲乙丙丁戊己庚辛壬"]
    Path("a.tsv").write_text("".join(f"{line}\tx\n" for line in lines), encoding="utf-8")
    text = "".join(conllu(f"1 {s[0]} {s[0]} 0|2 {s[1:].replace(' ', '')} X 1|") for s in lines)
    Path("a.conllu").write_text(text, encoding="utf-8")

    def begin(flags):
        usual = "--src zh --tgt en --tokenized --train a.tsv --out out --max-length 2"
        usual += " --keep in_held_out"
        preprocess_begin.main([".", *usual.split(), *flags.split()])
        return Analysis.load(Path("data"))

    return begin


def test_sentences_follow_their_pairs_when_some_are_dropped_or_held_out(begin):
    analysis = begin("--valid a.tsv --cut-held-out --conllu a.conllu a.conllu")
    for split, size in ("train", 7), ("valid", 8), ("test", 1):
        lines = Path(f"data/raw/{split}.src").read_text(encoding="utf-8").splitlines()
        expected = [line[0] if line[0] in analysis.tags else "<unk>" for line in lines]
        assert [analysis.tags[rows[0, 0]] for rows in analysis.split(split)] == expected
        assert (len(lines), expected.count("<unk>")) == (size, split != "train")


def test_a_held_out_file_with_other_tags_gets_a_warning(begin, capsys):
    Path("b.conllu").write_bytes(Path("a.conllu").read_bytes().replace(b"X", b"NOUN"))
    begin("--valid a.tsv --conllu a.conllu b.conllu")
    assert "warning: b.conllu: 9 word(s) get <unk>" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--valid a.tsv --conllu a.conllu", "one file for each of --train, --valid"),
        ("--conllu a.conllu --tagger jieba", "has heads, but --tagger jieba gives none"),
        ("--conllu none.conllu", r"none\.conllu: No such file"),
    ],
)
def test_mistakes_stop_before_anything_is_written(begin, flags, message):
    with pytest.raises(InputError, match=message):
        begin(flags)
    assert {path.name for path in Path().iterdir()} == {"a.tsv", "a.conllu"}
