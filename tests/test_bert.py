"""The pretrained BERT, against transformers called directly."""

import json
import logging
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tiny_bert import DIM, POSITIONS, write_tiny_bert

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.pretrained import cache
from fairseq_memfusion.pretrained.bert import Bert
from fairseq_memfusion.pretrained.cache import cached_vectors
from fairseq_memfusion.text.pipeline import TextPipeline
from fairseq_memfusion.text.sample import write_sample

transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_tiny_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture
def bert(folder):
    return Bert(str(folder))


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Lines of both languages, and the spans of their characters."""
    sample = tmp_path_factory.mktemp("sample")
    write_sample(sample, train=20, valid=0, test=0)
    lines = (sample / "train.tsv").read_text(encoding="utf-8").replace("\t", "\n").split("\n")
    return lines, [characters(line) for line in lines]


def characters(line):
    return [(i, i + 1) for i in range(len(line))]


def ids_of(folder, tokens):
    vocabulary = (folder / "vocab.txt").read_text(encoding="utf-8").split("\n")
    return [vocabulary.index(token) for token in tokens]


def direct(folder, tokens):
    """The states of the tokens, then of [SEP]."""
    model = transformers.BertModel.from_pretrained(folder).eval()
    with torch.no_grad():
        return model(torch.tensor([ids_of(folder, ["[CLS]", *tokens, "[SEP]"])]))[0][0, 1:]


def assert_close(ours, expected):
    assert ours.dtype == torch.float16
    torch.testing.assert_close(ours.float(), expected.float(), atol=4e-3, rtol=0)


def edit_weights(folder, edit):
    from safetensors.torch import load, save_file

    weights = load((folder / "model.safetensors").read_bytes())
    edit(weights)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def test_a_piece_gets_the_mean_of_the_tokens_that_it_overlaps(bert, folder):
    states = direct(folder, ["电", "压", "the", "5", "##v"])
    (ours,) = bert.vectors(["电压 The 5V"], [[(0, 2), (2, 3), (3, 4), (4, 6), (5, 5), (7, 9)]])
    zeros = torch.zeros(DIM)
    rows = [states[:2].mean(0), zeros, states[2], states[2], zeros, states[3:5].mean(0), states[5]]
    assert_close(ours, torch.stack(rows))


def test_the_pipelines_spans_fit(bert, folder):
    pipeline, line = TextPipeline("zh", "en"), "电压 电流"
    assert pipeline.encode(line, "zh") == "电压 ␣ 电流"
    states = direct(folder, "电压电流")
    rows = [states[:2].mean(0), torch.zeros(DIM), states[2:4].mean(0), states[4]]
    assert_close(bert.vectors([line], [pipeline.spans(line, "zh")])[0], torch.stack(rows))


def test_blank_and_undecodable_lines(bert, folder):
    lines = ["", " ", "\udcff"]
    blank, space, broken = bert.vectors(lines, [characters(line) for line in lines])
    assert_close(blank, direct(folder, []))
    assert_close(space, torch.cat([torch.zeros(1, DIM), blank]))
    assert_close(broken, space)
    assert bert.vectors([], []) == []


def test_special_tokens_in_the_text_are_text(bert, folder):
    (ours,) = bert.vectors(["[SEP]"], [characters("[SEP]")])
    assert_close(ours, direct(folder, ["[", "s", "##e", "##p", "]"]))


def test_a_line_depends_on_neither_its_neighbours_nor_autocast(bert, corpus):
    with torch.autocast("cpu", torch.bfloat16):
        together = bert.vectors(*corpus)
    for line, spans, ours in zip(*corpus, together, strict=True):
        assert_close(ours, bert.vectors([line], [spans])[0])
    (together[0] * torch.ones(DIM, requires_grad=True)).sum().backward()  # usable in training


@pytest.mark.parametrize("length", [POSITIONS - 2, POSITIONS - 1, 1023])
def test_long_lines_are_read_in_windows(bert, folder, length):
    line = "".join(np.random.default_rng(0).choice(list("电压流阻器"), length))
    size = POSITIONS - 2
    (ours,) = bert.vectors([line], [characters(line)])
    assert len(ours) == length + 1 and ours.any(1).all()
    assert_close(ours[: size // 2], direct(folder, line[:size])[: size // 2])
    assert_close(ours[-6:], direct(folder, line[-size:])[-6:])
    if length > 2 * size:  # the second window has 7 tokens of context at each side
        assert_close(ours[23:39], direct(folder, line[16:46])[7:23])


@pytest.mark.parametrize("kind", [None, "RoFormerTokenizer", "WoBertTokenizer"])
def test_wobert_cuts_with_jieba_first(tmp_path, kind):
    # jieba's dictionary has 变压器, so 变压 is not found; only its HMM would find 杭研.
    folder = write_tiny_bert(tmp_path, words=["电压", "变压", "杭研", "杭", "研"])
    if kind:
        settings = {"tokenizer_class": kind, "tokenize_chinese_chars": False}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    line = "变压器 5V 电压，杭研"
    states = direct(folder, [*"变压器", "5", "##v", "电压", *"，杭研"])
    states = torch.cat([states, torch.zeros(1, DIM)])
    (ours,) = Bert(str(folder)).vectors([line], [characters(line)])
    assert_close(ours, states[[0, 1, 2, -1, 3, 4, -1, 5, 5, 6, 7, 8, 9]])


@pytest.mark.parametrize("dim", [4, DIM, 40])
def test_static_table(bert, folder, dim):
    unknown = ["<s>", "<pad>", "</s>", "<unk>", "madeupword0000", "￭", "␣", "龘"]
    pieces = {"电压": "电压", "The": ["the"], "ab@@": ["a", "##b"], **{c: c for c in "cdefghi"}}
    table, known = bert.static_table([*unknown, *pieces], dim)
    assert known.tolist() == [False] * len(unknown) + [True] * len(pieces)
    assert table.shape == (len(known), dim) and not table[~known].any()

    weight = transformers.BertModel.from_pretrained(folder).embeddings.word_embeddings.weight
    rows = np.stack([weight[ids_of(folder, t)].mean(0).detach().numpy() for t in pieces.values()])
    left, strengths, _ = np.linalg.svd(rows - rows.mean(0), full_matrices=False)
    expected = (left * strengths)[:, :dim]
    expected *= np.sqrt(len(pieces) * dim / np.square(expected).sum())
    ours = table[known].numpy()
    np.testing.assert_allclose(ours @ ours.T, expected @ expected.T, atol=1e-3)
    assert torch.equal(table, Bert(str(folder)).static_table([*unknown, *pieces], dim)[0])


@pytest.mark.parametrize("symbols", [[], ["<s>"], ["<s>", "a"]])
def test_static_table_of_next_to_nothing(bert, symbols):
    assert torch.equal(bert.static_table(symbols, 8)[0], torch.zeros(len(symbols), 8))


def test_fingerprint_ignores_how_a_model_is_stored(bert, folder, tmp_path):
    model = transformers.BertForMaskedLM.from_pretrained(folder)  # other names, and no pooler
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(tmp_path)
    assert Bert(str(tmp_path)).fingerprint() == bert.fingerprint()


def change_a_weight(folder):
    edit_weights(folder, lambda weights: weights["encoder.layer.1.output.dense.bias"][3].add_(1e-3))


def change_a_token(folder):
    path = folder / "vocab.txt"
    path.write_bytes(path.read_bytes().replace(b"\nthe\n", b"\nthy\n"))


def keep_case(folder):
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')


@pytest.mark.parametrize("change", [change_a_weight, change_a_token, keep_case])
def test_fingerprint_notices(bert, copy, change):
    change(copy)
    assert Bert(str(copy)).fingerprint() != bert.fingerprint()


def test_loading_is_silent_and_keeps_the_random_state(copy, capfd, caplog):
    edit_weights(copy, lambda weights: weights.pop("pooler.dense.weight"))  # drawn at random
    caplog.set_level(logging.INFO)
    state = torch.get_rng_state()
    bert = Bert(str(copy))
    bert.vectors(["电"], [[(0, 1)]])
    bert.static_table(["a", "b"], 2 * DIM)
    assert torch.equal(state, torch.get_rng_state())
    assert capfd.readouterr() == ("", "") and not caplog.records
    assert logging.root.isEnabledFor(logging.INFO)


def test_the_width_needs_only_the_config(copy):
    (copy / "model.safetensors").unlink()
    (copy / "vocab.txt").unlink()
    assert Bert(str(copy)).dim == DIM


def pickle_an_object(folder):
    (folder / "model.safetensors").unlink()
    torch.save({"weight": SimpleNamespace()}, folder / "pytorch_model.bin")


def ask_for_own_code(folder):
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (shutil.rmtree, ""),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), ""),
        (lambda folder: (folder / "vocab.txt").unlink(), ""),
        (lambda f: edit_weights(f, lambda w: w.pop("embeddings.LayerNorm.bias")), "are missing"),
        (lambda folder: transformers.T5Config().save_pretrained(folder), "not a BERT-like"),
        (pickle_an_object, "Weights only"),
        (ask_for_own_code, "custom code"),
    ],
)
def test_what_cannot_be_loaded_is_one_line(copy, damage, reason):
    damage(copy)
    with pytest.raises(InputError, match=f"^{copy}: .*{reason}.*$"):
        Bert(str(copy)).vectors(["电"], [[(0, 1)]])


def test_transformers_is_optional():
    script = """
import sys
sys.modules["transformers"] = None
from fairseq_memfusion.pretrained.cache import Bert
Bert("/nowhere")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "InputError" in result.stderr and "fairseq_memfusion[bert]" in result.stderr


@pytest.fixture
def reads(bert, monkeypatch):
    """Every line that BERT reads. Chunks are small."""
    seen, vectors = [], bert.vectors
    monkeypatch.setattr(bert, "vectors", lambda *given: seen.extend(given[0]) or vectors(*given))
    monkeypatch.setattr(cache, "_CHUNK_ROWS", 200)
    return seen


def test_the_cache_is_computed_once(bert, corpus, reads, tmp_path, caplog):
    caplog.set_level(logging.INFO, "fairseq_memfusion.pretrained")
    cached_vectors(bert, *corpus, tmp_path)
    assert "left" in caplog.text and len(list(tmp_path.iterdir())) == 1
    changed = tmp_path.stat().st_mtime_ns
    stored = cached_vectors(bert, *corpus, tmp_path)
    assert reads == corpus[0]
    assert tmp_path.stat().st_mtime_ns == changed  # not even a lock, so it may be read-only
    for ours, expected in zip(stored, bert.vectors(*corpus), strict=True):
        assert_close(ours, expected)
    pickled = pickle.dumps(stored)
    assert len(pickled) < 2000
    assert torch.equal(pickle.loads(pickled)[-2], stored[-2:][0])
    assert not cached_vectors(bert, [], [], tmp_path)


def test_the_cache_is_keyed_by_model_lines_and_spans(bert, copy, tmp_path):
    change_a_weight(copy)
    cases = [(bert, "电压", 1), (bert, "电流", 1), (bert, "电压", 2), (Bert(str(copy)), "电压", 1)]
    for model, line, end in cases:
        cached_vectors(model, [line], [[(0, end)]], tmp_path / "cache")
    assert len(list((tmp_path / "cache").iterdir())) == len(cases)


@pytest.mark.parametrize("suffix", [".f16", ".partial"])
def test_a_cut_file_is_rebuilt_and_a_killed_build_resumes(bert, corpus, reads, tmp_path, suffix):
    path = cached_vectors(bert, *corpus, tmp_path).path
    whole = path.read_bytes()
    path.unlink()
    path.with_suffix(suffix).write_bytes(whole[: len(whole) // 2 + 1])
    reads.clear()
    cached_vectors(bert, *corpus, tmp_path)
    assert path.read_bytes() == whole and list(tmp_path.iterdir()) == [path]
    assert (reads == corpus[0]) == (suffix == ".f16")


def test_concurrent_ranks_compute_once(bert, corpus, reads, tmp_path):
    bert.fingerprint()
    together = threading.Barrier(3)

    def rank(_):
        together.wait()
        return torch.cat(list(cached_vectors(bert, *corpus, tmp_path)))

    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(rank, range(3))
    assert reads == corpus[0] and all(torch.equal(first, other) for other in others)


def test_an_unusable_folder_is_refused_before_any_work(bert, corpus, reads, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"file/cache: .* MB .*--bert-cache"):
        cached_vectors(bert, *corpus, tmp_path / "file" / "cache")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    with pytest.raises(InputError, match=r"are free.*--bert-cache"):
        cached_vectors(bert, *corpus, tmp_path)
    assert not reads
