import hashlib
import re
from collections import Counter

import jieba
import pytest

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.sample import write_sample
from fairseq_memfusion.text.sample_terms import PATTERNS

SPLITS = ("train", "valid", "test")


def generate(folder, **options):
    write_sample(folder, **options)
    texts = {name: (folder / f"{name}.tsv").read_text(encoding="utf-8") for name in SPLITS}
    return {
        name: [tuple(line.split("\t")) for line in text.splitlines()]
        for name, text in texts.items()
    }


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("sample") / "new")


@pytest.fixture(scope="module")
def pairs(sample):
    return [pair for name in SPLITS for pair in sample[name]]


def test_splits_have_their_sizes_and_share_no_sentence(sample, pairs):
    assert [len(sample[name]) for name in SPLITS] == [4000, 100, 100]
    assert len({english for english, _ in pairs}) == 4200
    assert len({chinese for _, chinese in pairs}) == 4200


@pytest.mark.parametrize("sizes", [{}, {"train": 200, "valid": 20, "test": 20, "seed": 2}])
def test_held_out_words_occur_in_train(tmp_path, sizes):
    sample = generate(tmp_path, **sizes)
    for side, cut in enumerate((str.split, jieba.lcut)):
        words = {name: {w for pair in sample[name] for w in cut(pair[side])} for name in SPLITS}
        assert words["valid"] | words["test"] <= words["train"]


def test_patterns_are_balanced(sample):
    shapes = [re.sub(r"\\\{\d\\\}", ".+", re.escape(chinese)) for _, chinese, _ in PATTERNS]
    for name, each in (("train", 160), ("valid", 4), ("test", 4)):
        counts = Counter(
            shape for shape in shapes for _, text in sample[name] if re.fullmatch(shape, text)
        )
        assert all(0.9 * each <= counts[shape] <= 1.1 * each for shape in shapes), counts


def test_sentences_are_well_formed(pairs):
    for english, chinese in pairs:
        assert 6 <= len(english.split()) <= 16
        assert re.fullmatch(r"[A-Z].*[.?]", english)
        assert not re.search(r"\ba [aeiou]|\ban [^aeiou]", english)
        assert chinese[-1] == {".": "。", "?": "？"}[english[-1]]
        assert not re.search(r"[,.?]|[一-龥][!-~]|[!-~Ω][一-龥]|[一-龥，、] [一-龥]", chinese)
        assert re.findall(r"\d+ [°A-Za-zΩ]+", english) == re.findall(r"\d+ [°A-Za-zΩ]+", chinese)


def test_verbs_and_units_fit_their_terms(pairs):
    wrong = (
        r"fuse (trips|opens)|(relay|breaker|contactor) blows|voltmeter.*(current|output power)"
        r"|(rated|input) (voltage .* A|current .* V)\.|(kΩ|mH) capacitor|(nF|mH) resistor"
    )
    assert not [english for english, _ in pairs if re.search(wrong, english)]


def test_the_seed_alone_decides_the_text(tmp_path, sample, pairs):
    # Pinned, to catch a Python version that gives another sample. Update it with the terms.
    text = "".join(english + chinese for english, chinese in pairs)
    assert hashlib.sha256(text.encode()).hexdigest()[:12] == "95c5c9b1d42e"
    assert generate(tmp_path, seed=2)["test"] != sample["test"]


@pytest.mark.parametrize("sizes", [{"train": 100_000}, {"train": 5}, {"valid": -1}])
def test_impossible_sizes_are_refused(tmp_path, sizes):
    with pytest.raises(InputError):
        write_sample(tmp_path, **sizes)
    assert not list(tmp_path.iterdir())
