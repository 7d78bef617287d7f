import logging
import math
import random
import re
import struct
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from fairseq.data import Dictionary

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.models.families import build_network, configure
from fairseq_memfusion.models.network import Vocabularies
from fairseq_memfusion.plugin.methods import word_vectors
from fairseq_memfusion.plugin.methods.word_vectors import (
    check_word_vectors,
    start_from_word_vectors,
)
from fairseq_memfusion.pretrained import cbow
from fairseq_memfusion.pretrained.cbow import GAP, WINDOW, Cbow, train_cbow
from fairseq_memfusion.text.vector_file import read_vectors

DIM = 16


class Corpus(list):
    supports_prefetch = False

    @property
    def sizes(self):
        return np.array([len(sentence) for sentence in self])


class Run:
    """A task with one dictionary, and a network that `start` gives word vectors."""

    def __init__(self, en, zh, arch="transformer_baseline", **settings):
        self.src_dict = self.tgt_dict = words = Dictionary()
        self.cfg = SimpleNamespace(source_lang="en", target_lang="zh")
        texts = {"en": en, "zh": zh}
        self.training_side = {
            lang: Corpus(words.encode_line(line).long() for line in lines)
            for lang, lines in texts.items()
        }.get
        for side in ("encoder", "decoder"):
            settings = {f"{side}_layers": 1, f"{side}_embed_dim": DIM} | settings
        sizes = Vocabularies(len(words), len(words), words.pad(), words.eos(), 6)
        torch.manual_seed(0)
        self.network = build_network(arch, configure(arch, "tiny", **settings), sizes)
        self.before = {name: x.clone() for name, x in self.network.state_dict().items()}
        self.names = [name for name in self.before if re.search(r"coder.*\.table\.", name)]

    def start(self, value):
        start_from_word_vectors(self.network, self, str(value))
        return self

    def rows(self, side, words):
        table = self.network.state_dict()[self.names[side]]
        return table[[self.src_dict.indices[word] for word in words]]

    def changed(self, side):
        name = self.names[side]
        differs = (self.network.state_dict()[name] != self.before[name]).any(1)
        return {self.src_dict[index] for index in differs.nonzero()[:, 0].tolist()}


def as_text(vectors):
    return "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in vectors.items())


def cosines(rows):
    return F.normalize(rows) @ F.normalize(rows).T


def topics(names, count=150):
    """Each line keeps to one topic's four words."""
    draw = random.Random(0)
    return [" ".join(f"{n}{draw.randrange(4)}" for _ in range(6)) for n in names * count]


def test_the_loss_is_that_of_the_equations():
    draw = torch.Generator().manual_seed(0)
    model = Cbow(9, 4, True, draw).requires_grad_(False)
    for parameter in model.parameters():
        parameter.normal_(generator=draw)
    windows = torch.randint(9, (2, 3, 2 * WINDOW), generator=draw)
    words, noise = (torch.randint(1, 9, (2, n), generator=draw) for n in (3, 5))
    total = 0
    for group, place in np.ndindex(2, 3):
        pairs = zip(model.offset_weights, windows[group, place], strict=True)
        h = torch.stack([a * model.vectors[c] for a, c in pairs if c != GAP]).mean(0)
        total += math.log1p(math.exp(-h @ model.outputs[words[group, place]]))
        total += sum(math.log1p(math.exp(h @ model.outputs[n])) for n in noise[group])
    assert model(windows, words, noise).item() == pytest.approx(total / 6, rel=1e-5)


def test_only_weighted_cbow_learns_which_offset_tells():
    """A word of the second kind is told by the one two places before it, and by no other."""
    draw = torch.Generator().manual_seed(0)
    sentences = torch.randint(4, 24, (2000, 5), generator=draw)
    sentences[:, 3] = sentences[:, 1] + 20
    plain, weighted = (train_cbow(list(sentences), 4, DIM, w)[1] for w in (False, True))
    assert plain.offset_weights.tolist() == [1] * 2 * WINDOW
    offsets = [*range(-WINDOW, 0), *range(1, WINDOW + 1)]
    weights = dict(zip(offsets, weighted.offset_weights.tolist(), strict=True))
    assert weights[-2] > 1.3 * max(abs(weights[offset]) for offset in offsets if offset != -2)
    assert weights[-5] == weights[5] == 1  # no window reaches into another sentence


@pytest.mark.parametrize(("value", "shared"), [("cbow", False), ("weighted-cbow", True)])
def test_cbow_puts_the_words_of_a_topic_together(value, shared):
    run = Run([*topics("abc"), "rare"], topics("xyz"), share_all_embeddings=shared).start(value)
    words = [[f"{name}{n}" for name in names for n in range(4)] for names in ("abc", "xyz")]
    is_same = torch.block_diag(*[torch.ones(4, 4)] * 3).bool()
    for side in (0, 1):
        assert run.changed(side) == set(words[0] + words[1] if shared else words[side])
        alike = cosines(run.rows(side, words[side]))
        assert alike[is_same].min() > alike[~is_same].max() + 0.3


def test_ranks_agree_and_the_kinds_differ():
    tables = []
    for seed, value in enumerate(["cbow:", "cbow:", "weighted-cbow:"]):
        run = Run(topics("ab", 5), ["x"])
        state, threads = torch.manual_seed(seed).get_state(), torch.get_num_threads()
        tables.append(run.start(value).rows(0, ["a0", "b0"]))
        assert torch.get_rng_state().equal(state) and torch.get_num_threads() == threads
    assert tables[0].equal(tables[1]) and not tables[0].allclose(tables[2], atol=1e-3)


def test_the_work_is_bounded_on_a_large_corpus(monkeypatch):
    monkeypatch.setattr(word_vectors, "_MOST_TOKENS", 700)
    run = Run(topics("a") + topics("b"), ["x"])
    sample = word_vectors._sample(run, "en")
    assert len(sample) == 100
    assert {run.src_dict[sentence[0]][0] for sentence in sample} == {"a", "b"}

    monkeypatch.setattr(cbow, "_MOST_PREDICTIONS", 1024)
    monkeypatch.setattr(cbow, "_LEAST_STEPS", 1)
    sizes, forward = [], Cbow.forward
    monkeypatch.setattr(Cbow, "forward", lambda *x: sizes.append(x[2].numel()) or forward(*x))
    train_cbow([torch.arange(4, 1000)] * 5, 4, DIM, False)
    assert sum(sizes) == 1024


@pytest.mark.parametrize("width", [6, DIM, 40])
def test_a_file_of_any_width_keeps_its_angles_and_loses_its_mean(write, width):
    draw = torch.Generator().manual_seed(0)
    points = F.normalize(torch.randn(100, 5, generator=draw))
    points, words = torch.cat([points, -points]), [f"w{n}" for n in range(200)]
    turn = torch.linalg.qr(torch.randn(width, 6, generator=draw)).Q
    raw = F.pad(points, (0, 1), value=2) @ turn.T * torch.arange(1, 201)[:, None]
    path = write("v.txt", as_text(dict(zip(words, raw.tolist(), strict=True))))
    rows = Run([" ".join(words)], ["x"]).start(path).rows(0, words)
    torch.testing.assert_close(cosines(rows), cosines(points), atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("arch", "settings"),
    [
        ("transformer_memgru_cat", {"share_decoder_input_output_embed": False}),
        ("transformer_baseline", {"share_decoder_input_output_embed": True}),
        ("lstm_residual_sutskever", {"decoder_embed_dim": 2 * DIM}),
        ("bigru_syntax", {}),
    ],
)
def test_only_the_words_rows_change_and_they_keep_the_usual_length(write, arch, settings):
    path = write("v.txt", "a 10 0 0\nx 0 0 0.1\n</s> 1 1 1\n<unk> 1 2 3\n␛name0 3 2 1\n￭ 1 0 1\n")
    run = Run(["a b ␛name0 ￭"], ["x y"], arch, **settings).start(path)
    for side, name in enumerate(run.names):
        assert run.changed(side) == {"a", "x"}
        usual = run.before[name].norm(dim=1).square().mean().sqrt()
        torch.testing.assert_close(run.rows(side, "ax").norm(dim=1), usual.expand(2))
    tables = [run.network.get_parameter(name) for name in run.names]
    for name, weight in run.network.named_parameters():
        assert any(weight is table for table in tables) or weight.equal(run.before[name])


def test_coverage_is_reported_for_each_side(write, caplog):
    path = write("v.txt", "the 1 0\nrelay 0 1\n的 1 1\n")
    with caplog.at_level(logging.INFO):
        run = Run(["The relay trips", "the the relay re@@ sets"], ["的 继电器 继电器 跳闸"])
        run.start(path)
    assert caplog.messages == [
        f"word vectors in {path}: 3 dictionary entries are there, and 1 more in another case or "
        "without @@",
        f"word vectors for en from {path}: 3 of the 6 dictionary entries in use (50.0%), and "
        "62.5% of training tokens",
        f"word vectors for zh from {path}: 1 of the 3 dictionary entries in use (33.3%), and "
        "25.0% of training tokens",
    ]
    assert 0.7 < cosines(run.rows(0, ["The", "the"]))[0, 1] < 0.99


def test_each_side_takes_its_own_file(write):
    en, zh = write("en.txt", "a 1 2\n"), write("zh:1.txt", "x 1 2 3\n")
    for value, expected in ((f"{en}:", [{"a"}, set()]), (f":{en}", [set(), {"a"}])):
        run = Run(["a b"], ["a x"]).start(value)
        assert [run.changed(0), run.changed(1)] == expected
    assert Run(["a"], ["x"]).start(zh).changed(1) == {"x"}


def test_in_a_shared_table_a_symbol_goes_to_the_side_that_uses_it_more(write):
    en = write("en.txt", "a 1 0\nusb 1 0\nled 1 0\nic 1 0\ny 1 0\nb -1 0\n")
    zh = write("zh.txt", "x 0 1 0\nusb 0 1 0\nled 0 1 0\nz 0 -1 0\n")
    texts = ["a b usb usb led ic"], ["x y z usb led led ic ic"]
    run = Run(*texts, share_all_embeddings=True).start(f"{en}:{zh}")
    assert run.changed(0) == {"a", "b", "usb", "led", "ic", "x", "z"}
    torch.testing.assert_close(run.rows(0, ["usb", "ic", "led"]), run.rows(0, "aax"))
    assert not run.rows(0, "a").allclose(run.rows(0, "x"))


def read(path, *symbols):
    return [{s: row.tolist() for s, row in x.items()} for x in read_vectors(path, symbols)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", "at 1 2\n的 -0.5 3e1\n"),
        ("word2vec.txt.gz", "2 2\nat 1 2\n的 -0.5 3e1"),
        ("head-of-fasttext.vec", "2000000 2\nat 1 2 \n\xa0 7 7 \n的 -0.5 3e1 \n"),
        ("windows.txt", "\ufeff2 2\r\nat 1 2\r\n\r\n的 -0.5 3e1\r\n"),
        ("spaced.tsv", "at\t1\t2\n 的   -0.5 3e1\n"),
        ("phrases.txt", ", 7 7\nat a@b.c 7 7\nat\xa0x 7 7\n  7 7\nat 1 2\n的 -0.5 3e1\n"),
        ("repeats.txt", "at 0 0\nat 1 2\nat 7 7\n的 -0.5 3e1\n"),
        ("unwanted.txt", "at 1 2\nother nan\n的 -0.5 3e1\n"),
    ],
)
def test_the_forms_of_a_file(write, name, content):
    assert read(write(name, content), "at", "的", "7") == [{"at": [1, 2], "的": [-0.5, 30]}, {}]


def test_a_symbol_borrows_only_where_it_has_no_row_of_its_own(write):
    path = write("v.txt", "us 1 1\nUS 2 2\nre 3 3\nre@@ 4 4\n电 5 5\n")
    assert read(path, "US", "Us", "re@@", "电@@", "压@@") == [
        {"US": [2, 2], "re@@": [4, 4]},
        {"Us": [1, 1], "电@@": [5, 5]},
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", ": no word vectors"),
        ("0 300\n", ": no word vectors"),
        ("a,1,2\n", ", line 1: expected a word and its numbers"),
        ("a 0,1 0,2\n", ", line 1: expected a word and its numbers"),
        ("2 3\na 1 2\n", ", line 2: expected 3 numbers, found 2"),
        ("b 1 2\n\na 1\n", ", line 3: expected 2 numbers, found 1"),
        ("b 1 2\na 1 2 3\n", ", line 2: expected 2 numbers, found 3"),
        ("b 1 2\na 1 nan\n", ", line 2: 'nan' is not a finite number"),
        ("b 1 2\na 1e99 1\n", ", line 2: '1e99' is not a finite number"),
        ("b 1 2\na 1 two\n", ", line 2: 'two' is not a finite number"),
        (b"1 2\na " + struct.pack("<2f", 0.1, -1), ", line 2: .* binary format"),
        (b"1 2\na " + struct.pack("<2f", 0.5, 2), ", line 2: .* binary format"),
        ("b 1 2\n</s> 1 2\n", ": it has no word of the en or zh training text"),
    ],
)
def test_a_bad_file_is_named_with_its_line(write, content, message):
    with pytest.raises(InputError, match="v.txt" + message):
        Run(["a"], ["x"]).start(write("v.txt", content))


def test_a_corpus_too_small_for_cbow_is_refused():
    with pytest.raises(InputError, match="no en or zh word occurs 5 times"):
        Run(["a"], ["x"]).start("cbow")


def test_the_check_reads_the_value_and_the_first_lines(write):
    good, bad = write("good.txt", b"a 1 2\n\xff"), write("bad.txt", "A sentence, and no vector.")
    for value in ("cbow", "weighted-cbow", good, f"{good}:", f":{good}", f"{good}:cbow"):
        check_word_vectors(str(value))
    for value, message in (
        ("skipgram", "skipgram is not a file, nor cbow"),
        (f"{good}:gone.txt", "gone.txt is not a file"),
        (f"{good}:{bad}", "bad.txt, line 1"),
        (":", "SOURCE_FILE:TARGET_FILE"),
        ("a:b:c", "SOURCE_FILE:TARGET_FILE"),
    ):
        with pytest.raises(InputError, match=message):
            check_word_vectors(value)
