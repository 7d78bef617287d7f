"""Searches many sources: in batches of like length, with a thread for each core."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Protocol

from fairseq_memfusion.search.beam import Engine, Hypothesis, Settings, Source, beam_search

_LEAST_SHARE = 96  # source tokens that are worth a thread of their own
_USUAL_BEAM = 5
_LEAST_LENGTH = 12  # a short source counts as this long: its scores take as much room as any
_PADDED = 1.2  # a batch's size over that of its tokens
_HARDER: list[dict[str, Any]] = [
    {"slot_price": 5.0, "spare_words": 30, "prune": None},
    {"slot_price": 10.0, "slot_fine": 10.0, "spare_words": 300, "prune": None},
]


class BatchEngine(Engine, Protocol):
    workers: int
    batch_tokens: int  # of source, at the usual beam
    right_to_left: bool


def search(
    engine: BatchEngine, sources: list[Source], settings: Settings
) -> list[list[Hypothesis]]:
    """As `beam_search`, for any number of sources, and in reading order. Those that lose a slot
    are searched again, unless they are trials."""
    found = _search_all(engine, sources, settings)
    for harder in _HARDER:
        if failed := [i for i, s in enumerate(sources) if _needs_another(s, found[i][0])]:
            again = _search_all(engine, [sources[i] for i in failed], replace(settings, **harder))
            for index, beam in zip(failed, again, strict=True):
                found[index] = min(found[index], beam, key=lambda beam: beam[0].missing)
    return [[h.turned_round() for h in beam] for beam in found] if engine.right_to_left else found


def _needs_another(source: Source, best: Hypothesis) -> bool:
    """A trial that was only cut short might still be kept, so it too is searched again."""
    if not best.missing:
        return False
    return not (source.is_trial and Counter(source.slots) - Counter(best.tokens))


def _search_all(
    engine: BatchEngine, sources: list[Source], settings: Settings
) -> list[list[Hypothesis]]:
    batches = _batches([len(source.tokens) for source in sources], engine, settings.beam)

    def search_batch(batch: list[int]) -> list[list[Hypothesis]]:
        return beam_search(engine, [sources[index] for index in batch], settings)

    if len(batches) > 1 and engine.workers > 1:
        with ThreadPoolExecutor(engine.workers) as pool:
            results = list(pool.map(search_batch, batches))
    else:
        results = list(map(search_batch, batches))
    found: list[list[Hypothesis]] = [[] for _ in sources]
    for batch, beams in zip(batches, results, strict=True):
        for index, hypotheses in zip(batch, beams, strict=True):
            found[index] = hypotheses
    return found


def _batches(lengths: list[int], engine: BatchEngine, beam: int) -> list[list[int]]:
    """The longest come first, so that no thread is left alone with them at the end."""
    most = engine.batch_tokens * _USUAL_BEAM / max(beam, 2)
    if engine.workers > 1:
        most = min(most, max(_LEAST_SHARE, sum(lengths) / engine.workers * _PADDED))
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if (
            not batches
            or (len(batches[-1]) + 1) * max(lengths[batches[-1][0]], _LEAST_LENGTH) > most
        ):
            batches.append([])
        batches[-1].append(index)
    return batches
