"""What a really trained and scored run gives the report: attention maps and stored counts."""

import os
import re
import shutil

import pytest
import torch
from reports import Page, report
from toys import SMALL
from training import evaluate_here, train_here

from fairseq_memfusion import InputError
from fairseq_memfusion.cli import evaluate_begin
from fairseq_memfusion.models.network import Annotations
from fairseq_memfusion.plugin.attention_maps import attention_maps
from fairseq_memfusion.plugin.trained import Trained


@pytest.fixture(scope="module")
def trained(sample_data, tmp_path_factory):
    run = tmp_path_factory.mktemp("trained") / "记忆"
    train_here(sample_data, run, *SMALL, "--max-update", "12", "--no-valid-bleu", "--no-copy")
    evaluate_here(run)
    return run


def test_the_maps_are_the_last_layers_two_attentions_worked_out_in_full(trained):
    model = Trained(trained / "checkpoint_best.pt")
    maps, network, task = attention_maps(model, "test", 5, [3, 8])[8], model.network, model.task
    source = torch.tensor([[task.src_dict.index(piece) for piece in maps.source]])
    previous = torch.tensor([[task.tgt_dict.index(piece) for piece in maps.target]]).roll(1)
    assert source[0].equal(task.dataset("test").src[8])
    layer, seen = network.decoder.layers[-1], []
    layer.self_attention.register_forward_hook(lambda *call: seen.append(call[2]))
    with torch.no_grad():
        network.logits(previous, encoded := network.encode(source, Annotations()))
        blocks = {"global": layer.source_attention, "memory": layer.memory_attention}
        for (kind, block), memory in zip(blocks.items(), encoded.memories, strict=True):
            query = block.attention.query(block.norm(seen[0])).view(-1, 4, 8)
            key = block.attention.key_value(memory.rows)[:, :32].view(-1, 4, 8)
            weights = (torch.einsum("thd,shd->hts", query, key) / 8**0.5).softmax(2).mean(0)
            assert maps.weights[f"{kind} attention"] == pytest.approx(weights.numpy(), abs=1e-5)


class Planted:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_a_page_has_maps_only_from_a_checkpoint_that_is_safe_to_open(
    trained, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    run, page = shutil.copytree(trained, tmp_path / "moved"), tmp_path / "report.html"
    report(run)
    assert {"global attention", "memory attention"} < set(Page(page.read_text("utf-8")).texts)
    torch.save({"model": Planted()}, run / "checkpoint_best.pt")
    report(run)
    assert "checkpoint_best.pt is damaged" in page.read_text("utf-8")
    assert not (tmp_path / "unpickled").exists()


def test_stored_counts_serve_without_the_data_and_only_for_their_own_translations(
    trained, sample_data, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    run = shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("*.pt"))
    scores = (run / "test.json").read_text()
    (run / "test.json").write_text(scores.replace(str(sample_data), "/gone"))

    def lengths_shown(*flags):
        report(run, "--lengths", "8", *flags)
        texts = Page((tmp_path / "report.html").read_text("utf-8")).texts
        return [text for text in texts if re.fullmatch(r"[\d.]+ \[.*\]", text)]

    stored, hyps = lengths_shown(), (run / "test.hyp").read_bytes()
    (run / "test.hyp").write_bytes((sample_data / "raw/test.tgt").read_bytes())
    with pytest.raises(InputError, match="hyp file has changed"):
        lengths_shown("--data", sample_data)
    (run / "test.hyp").write_bytes(hyps)
    (run / "counts.test.json").write_text("{")
    assert stored and stored == lengths_shown("--data", sample_data)


def test_scoring_is_skipped_only_while_it_is_up_to_date(trained, tmp_path, monkeypatch):
    def is_skipped(*flags):
        evaluate_begin.main([str(tmp_path), str(trained), "--skip-scored", *flags])
        skipped = not (tmp_path / "generate").exists()
        (tmp_path / "generate").unlink(missing_ok=True)
        return skipped

    assert is_skipped()
    monkeypatch.setattr(evaluate_begin, "USER_DIR", tmp_path / "a moved clone")
    assert is_skipped()
    assert not is_skipped("--beam", "2")
    assert not is_skipped("--name", "again")
    (trained / "checkpoint_best.pt").touch()
    assert not is_skipped()
