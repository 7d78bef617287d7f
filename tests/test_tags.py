import json
import pickle
import random
import shutil
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from fairseq_memfusion.cli import preprocess_begin
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text import analysis as analysis_module
from fairseq_memfusion.text import folder
from fairseq_memfusion.text.alignment import Word, align
from fairseq_memfusion.text.analysis import Analysis
from fairseq_memfusion.text.lines import read_lines
from fairseq_memfusion.text.normalize import Normalizer
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.splits import SPLITS

THINGS = [("relay", "继电器"), ("transformer", "变压器"), ("motor", "电机"), ("cable", "电缆")]
ACTS = [("trips", "跳闸"), ("starts", "启动"), ("fails", "失效"), ("overheats", "过热")]
PAIRS = [(f"The {en} {does}.", f"{zh}已经{act}。") for en, zh in THINGS for does, act in ACTS]
ODD = [(" Don't  start\xa0the ESP32-S3.\u200b It fails ", "\u3000启动ESP32  和 PN结 ␣ 5.5V ")]
ODD += [("", "空"), ("Empty", " ")]


def begin(root, flags, pairs=PAIRS):
    """The Python half of preprocess.sh, which writes the tags. Validation has the odd lines."""
    for name, rows in ("train", pairs), ("valid", PAIRS[:2] + ODD):
        (root / f"{name}.tsv").write_bytes("".join(f"{a}\t{b}\n" for a, b in rows).encode())
    work = tempfile.mkdtemp(dir=root)
    usual = f"--train {root}/train.tsv --valid {root}/valid.tsv --out {root}/out --bpe-merges 9"
    preprocess_begin.main([work, *usual.split(), *flags.split()])
    return Path(work, "data")


def sentences(data, split):
    """Each source line with its pieces' spans, and its rows with the tags by name."""
    analysis, pipeline = Analysis.load(data), TextPipeline.load(data)
    lines = read_lines(data / "raw" / f"{split}.src")
    for line, rows in zip(lines, analysis.split(split), strict=True):
        line = pipeline.normalize(line, analysis.lang)
        named = [(analysis.tags[tag], word, head) for tag, word, head in rows.tolist()]
        yield line, pipeline.spans(line, analysis.lang), named


def write_conllu(path, docs, columns=lambda t: ("_", t.tag_, t.head.i + 1 if t.head != t else 0)):
    with path.open("w", encoding="utf-8") as file:
        for doc in docs:
            for token in doc:
                upos, xpos, head = columns(token)
                print(token.i + 1, token, "_", upos, xpos, "_", head, *"___", sep="\t", file=file)
            print(file=file)
    return path


def conllu_flag(root, nlp, **how):
    files = [
        write_conllu(
            root / f"{name}.conllu", (nlp(Normalizer(True)(en, "en")) for en, _ in pairs), **how
        )
        for name, pairs in (("train", PAIRS), ("valid", PAIRS[:2] + ODD))
    ]
    return f"--src en --tgt zh --conllu {files[0]} {files[1]}"


@pytest.fixture(scope="module")
def spacy_model(tmp_path_factory):
    """A tagger and parser that know one sentence pattern, and their folder."""
    spacy = pytest.importorskip("spacy")
    spacy.util.fix_random_seed(1)
    nlp = spacy.blank("en")
    nlp.add_pipe("tagger")
    nlp.add_pipe("parser", config={"min_action_freq": 1})
    truth = {"tags": ["DT", "NN", "VBZ", "."], "heads": [1, 2, 2, 2]}
    truth["deps"] = ["det", "nsubj", "ROOT", "punct"]
    examples = [spacy.training.Example.from_dict(nlp.make_doc(en), truth) for en, _ in PAIRS]
    optimizer = nlp.initialize(lambda: examples)
    for _ in range(12):
        nlp.update(examples, sgd=optimizer)
    assert [token.head.i for token in nlp(PAIRS[0][0])] == truth["heads"]
    path = tmp_path_factory.mktemp("spacy")
    nlp.to_disk(path)
    return nlp, path


@pytest.fixture(scope="module")
def spacy_data(spacy_model, tmp_path_factory):
    return begin(tmp_path_factory.mktemp("en"), f"--src en --tgt zh --tagger {spacy_model[1]}")


@pytest.fixture(scope="module")
def jieba_data(tmp_path_factory):
    root = tmp_path_factory.mktemp("zh")
    (root / "terms").write_text("PN结 9 nz\n", encoding="utf-8")
    flags = f"--src zh --tgt en --tagger jieba --user-dict {root}/terms"
    return begin(root, flags, PAIRS + [("The PN junction", "PN结")] * 2)


def test_pieces_take_the_tag_and_head_of_their_word():
    # don't is one piece and two words, relay two pieces and one word, and one space is a mark.
    words = [Word(0, 2, "", "VBP", 2), Word(2, 5, "", "RB", 2), Word(5, 9, "", "VB", 2)]
    words += [Word(9, 14, "", "", 2)]
    spans = [(0, 5), (6, 10), (10, 11), (11, 13), (13, 16)]
    assert align(words, "xpos", "don't trip\trelay", spans) == [
        ("RB", 0, 1),
        ("VB", 1, 1),
        ("<space>", 1, 1),
        ("<unk>", 3, 1),
        ("<unk>", 3, 1),
        ("</s>", 1, 1),
    ]


def test_later_sentences_hang_under_the_first_root():
    words = [Word(i, i + 1, "X", "", head) for i, head in enumerate([1, 1, 2, 2, None])]
    rows = align(words, "upos", "abcde", list(pairwise(range(6))))
    assert [head for _, _, head in rows] == [1, 1, 1, 2, 1, 1]


def random_spans(rng, length):
    return list(pairwise([0, *(i for i in range(1, length) if rng.random() < 0.4), length]))


def test_any_two_ways_to_cut_a_line_give_one_tree():
    rng = random.Random(1)
    for _ in range(1500):
        text = "".join(rng.choices("ab电 \t\u200b", [5, 5, 5, 2, 1, 1], k=rng.randrange(24))) + "."
        seen = [place for place, character in enumerate(text) if character in "ab电."]
        cuts = random_spans(rng, len(seen))
        order = rng.sample(range(len(cuts)), len(cuts))
        tree = {word: rng.choice(order[: max(1, rank)]) for rank, word in enumerate(order)}
        words = [Word(*cut, str(i), "", tree[i]) for i, cut in enumerate(cuts)]
        places = [set(seen[start:end]) for start, end in cuts]
        spans = random_spans(rng, len(text))
        nested = rng.random() < 0.5  # no piece crosses words, as where BPE cuts the tagger's words
        if nested:
            spans = list(pairwise(sorted({*sum(spans, ()), *map(min, places)})))

        *rows, end = align(words, "upos", text, spans)
        assert len(rows) == len(spans)
        firsts = {int(tag): word for tag, word, _ in rows if tag != "<space>"}
        for position, ((tag, word, head), span) in enumerate(zip(rows, spans, strict=True)):
            shared = [len(own.intersection(range(*span))) for own in places]
            assert tag == (str(shared.index(max(shared))) if any(shared) else "<space>")
            assert word <= position and rows[word][1:] == (word, head) and rows[head][1] == head
            if nested and any(shared):
                assert head == firsts[tree[int(tag)]]
            for _ in rows:
                word = rows[word][2]
            assert end == ("</s>", word, word)


def test_tags_are_jiebas(jieba_data):
    from jieba import posseg

    for line, spans, rows in sentences(jieba_data, "train"):
        tags = [pair.flag for pair in posseg.cut(line) for _ in pair.word]
        if line == "PN结":
            tags = ["nz"] * 3  # from the user's dictionary
        assert rows == [*((tags[start], 0, 0) for start, _ in spans), ("</s>", 0, 0)]
    assert not Analysis.load(jieba_data).has_heads


def test_tags_and_heads_are_spacys(spacy_model, spacy_data):
    for line, spans, rows in sentences(spacy_data, "train"):
        doc = spacy_model[0](line)
        first = {start: position for position, (start, _) in enumerate(spans)}
        tokens = [doc.char_span(*span, alignment_mode="expand")[0] for span in spans]
        assert len(tokens) > len(doc)
        assert rows[:-1] == [(t.tag_, first[t.idx], first[t.head.idx]) for t in tokens]


@pytest.mark.parametrize("name", ["jieba_data", "spacy_data"])
def test_raw_text_gets_the_rows_of_the_data(name, request):
    data = request.getfixturevalue(name)
    analysis, pipeline = Analysis.load(data), TextPipeline.load(data)
    for split in SPLITS:
        pieces = read_lines(data.parent / f"{split}.{analysis.lang}")  # what fairseq binarises
        stored = analysis.split(split, [len(line.split()) + 1 for line in pieces])
        found = analysis.of_lines(list(read_lines(data / "raw" / f"{split}.src")), pipeline)
        copied = pickle.loads(pickle.dumps(stored))  # as a data loader's worker gets it
        assert [rows.tolist() for rows in found] == [rows.tolist() for rows in copied]


def test_the_taggers_own_conllu_gives_the_same_folder(spacy_model, spacy_data, tmp_path):
    nlp, path = spacy_model
    data = begin(tmp_path, f"{conllu_flag(tmp_path, nlp)} --tagger {path}")
    for file in spacy_data.glob("analysis.*"):
        assert (data / file.name).read_bytes() == file.read_bytes()


def test_conllu_alone_cannot_analyse_new_text(spacy_model, tmp_path):
    data = begin(tmp_path, conllu_flag(tmp_path, spacy_model[0]))
    with pytest.raises(InputError, match="with --tagger as well"):
        Analysis.load(data).of_lines([], TextPipeline.load(data))


def test_the_column_that_fits_the_tagger_is_used(spacy_model, tmp_path):
    nlp, path = spacy_model
    flags = conllu_flag(tmp_path, nlp, columns=lambda t: (t.tag_, "other", "_"))
    analysis = Analysis.load(begin(tmp_path, f"{flags} --tagger {path}"))
    assert (analysis.tags[4:], analysis.has_heads) == (["DT", "NN", "VBZ", "."], False)
    flags = conllu_flag(tmp_path, nlp, columns=lambda t: ("NOUN", "other", "_"))
    with pytest.raises(InputError, match="needs the same tag set"):
        begin(tmp_path, f"{flags} --tagger {path}")


def test_a_changed_or_missing_tagger_is_refused(spacy_model, tmp_path, monkeypatch):
    model = shutil.copytree(spacy_model[1], tmp_path / "model")
    data = begin(tmp_path, f"--src en --tgt zh --tagger {model}")

    def refuses(message):
        analysis_module._cached_tagger.cache_clear()
        with pytest.raises(InputError, match=message):
            Analysis.load(data).of_lines(["Go."], TextPipeline.load(data))

    retrained = pytest.importorskip("spacy").load(model)
    output = next(node for node in retrained.get_pipe("tagger").model.walk() if node.has_param("b"))
    output.set_param("b", output.get_param("b") + 1)
    retrained.to_disk(model)
    refuses("was made with --tagger")
    (model / "config.cfg").unlink()
    refuses("spaCy cannot load it")
    shutil.rmtree(model)
    refuses(r"analysis\.json: --tagger .* not jieba, a folder or")
    monkeypatch.setitem(sys.modules, "spacy", None)
    refuses("needs spaCy.*pip install")


def test_a_tagger_must_be_for_the_source(spacy_model, tmp_path):
    with pytest.raises(InputError, match="for a Chinese source"):
        begin(tmp_path, "--src en --tgt zh --tagger jieba")
    with pytest.raises(InputError, match="is for en, and --src is zh"):
        begin(tmp_path, f"--src zh --tgt en --tagger {spacy_model[1]}")


def test_damage_is_named(jieba_data, tmp_path):
    data = shutil.copytree(jieba_data, tmp_path / "data")
    analysis = Analysis.load(data)
    with pytest.raises(InputError, match="do not fit"):
        analysis.split("valid", analysis.split("valid").sizes + 1)
    np.save(data / "analysis.test.rows.npy", np.zeros((3, 3)))
    with pytest.raises(InputError, match=r"analysis\.test\.rows\.npy: missing, damaged"):
        analysis.split("test")
    settings = json.loads((data / "analysis.json").read_bytes())
    for change, message in ({"format_version": 2}, "newer"), ({"tags": ["n"]}, "damaged"):
        (data / "analysis.json").write_text(json.dumps(settings | change))
        with pytest.raises(InputError, match=message):
            Analysis.load(data)


def test_a_folder_is_up_to_date_only_with_the_same_whole_analysis(spacy_model, tmp_path):
    flags = conllu_flag(tmp_path, spacy_model[0])
    data, out = begin(tmp_path, flags), tmp_path / "out"
    for name in folder.missing_files(data):
        (data / name).touch()
    folder.DATA.publish(data, out, overwrite=False)
    assert not begin(tmp_path, flags).exists()

    def is_refused(flags):
        with pytest.raises(InputError, match="--overwrite"):
            begin(tmp_path, flags)

    is_refused("--src en --tgt zh")
    is_refused(conllu_flag(tmp_path, spacy_model[0], columns=lambda t: ("_", t.tag_, "_")))
    (out / "analysis.valid.sizes.npy").unlink()
    is_refused(conllu_flag(tmp_path, spacy_model[0]))
    folder.DATA.publish(begin(tmp_path, "--src en --tgt zh --overwrite"), out, overwrite=True)
    assert not list(out.glob("analysis*"))
