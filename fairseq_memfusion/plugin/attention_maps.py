"""Where a trained model looks as it translates some sentences of a split."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.models.transformer import DecoderLayer
from fairseq_memfusion.plugin.trained import Trained
from fairseq_memfusion.plugin.trial import Trial
from fairseq_memfusion.report.samples import AttentionMaps
from fairseq_memfusion.text.filling import Segment


def attention_maps(
    trained: Trained, split: str, beam: int, lines: Sequence[int]
) -> dict[int, AttentionMaps]:
    """By line. Empty for a model with no attention."""
    if not trained.network.has_attention:
        return {}
    try:
        trial = Trial(trained, split, beam, lines)
    except FileNotFoundError:
        raise InputError(f"{trained.task.folder.path} has no binarised {split} split") from None
    found = trial.with_attention()
    kinds = {"global attention": found}
    layers = [m for m in trained.network.modules() if isinstance(m, DecoderLayer)]
    if layers and layers[-1].fusion is not None:
        with _reporting_memory(layers[-1]):
            kinds["memory attention"] = trial.with_attention()
    task = trained.task
    return {
        line: AttentionMaps(
            _pieces(trial.sources[i].tokens.tolist(), task.src_dict, trial.segments[i]),
            _pieces(found[i].tokens, task.tgt_dict, trial.segments[i]),
            {k: w for k, own in kinds.items() if (w := own[i].attention) is not None},
        )
        for i, line in enumerate(trial.chosen)
    }


@contextmanager
def _reporting_memory(layer: DecoderLayer) -> Iterator[None]:
    """The search then carries the memory attention along its beam, in place of the global."""
    weights: list[Tensor] = []

    def measure(block: Any, inputs: tuple[Any, ...]) -> None:
        weights.append(block.weights(*inputs).flatten(0, 1))

    def report(_: Any, inputs: tuple[Any, ...], __: Tensor) -> None:
        inputs[3].attention = weights.pop()

    with (
        layer.memory_attention.register_forward_pre_hook(measure),
        layer.register_forward_hook(report),
    ):
        yield


def _pieces(tokens: list[int], dictionary: Any, segment: Segment | None) -> list[str]:
    copied = {symbol: f"⟨{span.text}⟩" for symbol, span in segment.slots} if segment else {}
    return [copied.get(dictionary[token], dictionary[token]) for token in tokens]
