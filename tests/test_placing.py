"""A search places each slot once, and its scores stay the model's own."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from toys import EOS, build, sentences, toy_task

from fairseq_memfusion.search import batches
from fairseq_memfusion.search.batches import search
from fairseq_memfusion.search.beam import Hypothesis, Settings, Source, beam_search
from fairseq_memfusion.search.carried import carried
from fairseq_memfusion.search.steps import Steps, TorchEngine

ALL = 20, 21, 22, 23
WANTED = [(20, 21, 20), (), (23,), (22, 21), (), (20,)]


@pytest.fixture(scope="module")
def model():
    model = build(toy_task(), "transformer_memgru_cat")
    model.network.output_weight.data[EOS] *= 3
    return model


@pytest.fixture(scope="module")
def engine(model):
    return TorchEngine(Steps([model.network], 100))


@pytest.fixture(scope="module")
def sources():
    rows = zip(sentences([9, 8, 6, 4, 2, 1]), WANTED, strict=True)
    return [Source(row.numpy(), {}, slots, ALL if slots else ()) for row, slots in rows]


@pytest.mark.parametrize("options", [{}, {"beam": 1}, {"margin": 0.1, "prune": 1.5}])
def test_every_slot_is_placed_as_often_as_it_came(model, engine, sources, options):
    settings = Settings(**options)
    free = search(engine, [replace(s, slots=(), unused=()) for s in sources], settings)
    found = search(engine, sources, settings)
    assert [h.tokens for (h,) in found] != [h.tokens for (h,) in free]
    for source, (best,), (unbound,) in zip(sources, found, free, strict=True):
        assert search(engine, [source], settings)[0][0].tokens == best.tokens
        if not source.slots:
            assert best.tokens == unbound.tokens
            continue
        assert Counter(t for t in best.tokens if t in ALL) == Counter(source.slots)
        previous = torch.tensor([[EOS, *best.tokens[:-1]]])
        scores = model(torch.from_numpy(source.tokens)[None], None, previous)[0][0].log_softmax(1)
        totals = scores[range(len(best.tokens)), best.tokens].cumsum(0).tolist()
        assert best.totals == pytest.approx(totals, abs=1e-3)
        assert best.score == pytest.approx(totals[-1] / len(totals), abs=1e-4)


def test_a_trial_that_loses_a_slot_is_searched_only_once(engine, sources):
    trials = [replace(source, is_trial=True) for source in sources]
    once = [best for (best,) in beam_search(engine, sources, Settings())]
    assert any(best.missing for best in once)
    assert [best.tokens for (best,) in search(engine, trials, Settings())] == [
        best.tokens for best in once
    ]


def test_a_trial_that_was_cut_short_is_searched_again(engine, sources, monkeypatch):
    results = iter([[[Hypothesis([23, EOS], -1, [], missing=1)]], [[Hypothesis([23, 5], -1, [])]]])
    monkeypatch.setattr(batches, "beam_search", lambda *_: next(results))
    ((best,),) = search(engine, [replace(sources[2], is_trial=True)], Settings())
    assert best.tokens == [23, 5]


def test_a_slot_with_no_room_is_counted(engine):
    source = Source(np.array([5, EOS]), {}, (20, 21, 22, 23), ALL)
    ((best,),) = search(engine, [source], Settings(max_len_a=0, max_len_b=2))
    assert best.missing == 4 - sum(token in ALL for token in best.tokens) >= 2


def test_tags_and_heads_follow_their_tokens_into_a_rewriting():
    plain, rewritten = np.array([5, 6, 7, 8, 9, EOS]), np.array([5, 30, 31, 9, 32, EOS])
    # 6 and 7 are one word, which 8 hangs on and which hangs on 9. The rows are tag, word and head.
    rows = np.array([[1, 0, 4], [2, 1, 4], [2, 1, 4], [3, 3, 1], [4, 4, 4], [0, 0, 0]])
    moved = carried({"src_analysis": rows}, plain, np.array([5, 30, 9, EOS]))["src_analysis"]
    assert moved.tolist() == [[1, 0, 2], [2, 1, 2], [4, 2, 2], [0, 0, 0]]
    assert len(carried({"src_vectors": rows}, plain, rewritten)["src_vectors"]) == len(rewritten)
