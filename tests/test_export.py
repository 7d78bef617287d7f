"""memfusion export: the folder, averaging, and stock checkpoints."""

import json
import re
import shutil

import ctranslate2
import pytest
import safetensors.torch
import torch
from ctranslate2.converters import FairseqConverter
from portable import export
from toys import build, toy_task

from fairseq_memfusion import InputError, Translator
from fairseq_memfusion.plugin.stock import from_stock
from fairseq_memfusion.text.pipeline import TextPipeline

pytest_plugins = ["portable"]


def test_the_folder_holds_no_pickle_and_no_path(model):
    assert {path.suffix for path in model.iterdir()} == {".json", ".txt", ".safetensors", ".onnx"}
    for path in model.iterdir():
        for place in (model.parent.name, "site-packages", "fairseq_memfusion/"):
            assert place.encode() not in path.read_bytes()


def test_checkpoints_are_averaged_only_where_validation_gains(run, model, tmp_path):
    """The mean of two spoiled copies is the trained model."""
    state, copy = torch.load(run / "checkpoint_best.pt"), tmp_path / "run"
    copy.mkdir()
    noise = {k: torch.randn(x.shape) * 0.2 * (x.ndim == 1) for k, x in state["model"].items()}
    for name, sign in {"_9_90": 5, "_10_100": -1, "_11_110": 1, "_best": 3}.items():
        spoiled = {k: x + sign * noise[k] if x.ndim == 1 else x for k, x in state["model"].items()}
        torch.save(state | {"model": spoiled}, copy / f"checkpoint{name}.pt")

    def chosen():
        export(copy, "--out", tmp_path / "model", "--overwrite")
        weights = (
            safetensors.torch.load_file(m / "weights.safetensors")
            for m in (tmp_path / "model", model)
        )
        torch.testing.assert_close(*weights)
        return json.loads((tmp_path / "model/model.json").read_text())["origin"]["checkpoints"]

    assert chosen() == ["checkpoint_10_100.pt", "checkpoint_11_110.pt"]
    shutil.copy(run / "checkpoint_best.pt", copy)
    (copy / "checkpoint_10_100.pt").unlink()
    assert chosen() == ["checkpoint_best.pt"]


def test_export_deletes_nothing_of_the_users(run, model, sample_data, tmp_path):
    copy = shutil.copytree(model, tmp_path / "model")
    (copy / "notes.txt").write_text("mine")
    (tmp_path / "cut.pt").write_bytes((run / "checkpoint_best.pt").read_bytes()[:999])
    for words, cause in [
        ([run, "--out", copy], "give --overwrite"),
        ([run, "--out", copy, "--overwrite"], "notes.txt: --overwrite would delete"),
        ([run, "--out", sample_data, "--overwrite"], "not made by memfusion export"),
        ([run, "--out", tmp_path / "new", "--data", tmp_path / "gone"], "gone: no such folder"),
        ([run / "checkpoint_best.pt", "--out", run, "--overwrite"], "holds what is to be exported"),
        ([sample_data, "--out", tmp_path / "new"], "has no checkpoint_best.pt"),
        ([tmp_path / "cut.pt", "--out", tmp_path / "new"], "cut.pt is damaged"),
    ]:
        with pytest.raises(InputError, match=cause):
            export(*words)
    assert not (tmp_path / "new").exists() and Translator.load(copy)


def test_a_stock_checkpoint_goes_to_ctranslate2_and_comes_back(run, sources, expected, tmp_path):
    stock = tmp_path / "stock"
    export(run / "checkpoint_best.pt", "--format", "fairseq", "--out", stock)
    FairseqConverter(str(stock / "model.pt"), str(stock)).convert(str(tmp_path / "ct2"))
    pipeline = TextPipeline.load(stock)
    pieces = [pipeline.encode(line, "en") for line in sources]
    results = ctranslate2.Translator(str(tmp_path / "ct2")).translate_batch(
        [line.split() for line in pieces], beam_size=5, disable_unk=True
    )
    found = [pipeline.decode(" ".join(result.hypotheses[0])) for result in results]
    assert sum(map(str.__eq__, found, expected)) > 18
    export(stock / "model.pt", "--out", tmp_path / "back")
    assert Translator.load(tmp_path / "back").translate(sources) == expected

    # As from a user who has never had our pipeline: words in, words out.
    (stock / "pipeline.json").unlink()
    with pytest.raises(InputError, match="give their --bpe-codes"):
        export(stock / "model.pt", "--out", tmp_path / "theirs")
    (tmp_path / "codes").write_text("#version: 0.2\nt h\n")
    with pytest.raises(InputError, match="did not make"):
        export(stock / "model.pt", "--bpe-codes", tmp_path / "codes", "--out", tmp_path / "theirs")
    (stock / "origin.json").unlink()
    with pytest.raises(InputError, match="not made by memfusion export"):
        export(run, "--out", stock, "--overwrite")
    export(stock / "model.pt", "--bpe-codes", stock / "codes.en.txt", "--out", tmp_path / "theirs")
    plain = [index for index, line in enumerate(pieces) if not re.search("[￭␣]", line)]
    words = Translator.load(tmp_path / "theirs").translate(
        pieces[i].replace("@@ ", "") for i in plain
    )
    squeezed = ["".join(line.split()) for line in words]
    assert squeezed == ["".join(expected[index].split()) for index in plain] and len(plain) > 10


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("transformer --encoder-learned-pos", "--encoder-learned-pos"),
        ("transformer --activation-fn tanh", "--activation-fn tanh"),
        ("transformer --decoder-output-dim 16", "an option that transformer_baseline lacks"),
        ("transformer_iwslt_de_en --share-decoder-input-output-embed", None),
    ],
)
def test_only_stock_models_that_we_can_equal_come_in(flags, cause):
    stock = build(toy_task(), *flags.split())
    if cause is None:
        network, _ = from_stock(stock)
        assert torch.equal(network.output_weight, stock.decoder.embed_tokens.weight)
    else:
        with pytest.raises(InputError, match=cause):
            from_stock(stock)
