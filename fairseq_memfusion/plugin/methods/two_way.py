"""Right-to-left models under fairseq's own generators, and reranking by a second checkpoint."""

from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils
from fairseq.sequence_generator import SequenceGenerator

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.models.config import flag
from fairseq_memfusion.plugin.checkpoint_file import read_checkpoint
from fairseq_memfusion.plugin.compat.wrapping import around
from fairseq_memfusion.plugin.generator import Beam
from fairseq_memfusion.plugin.model import NetworkModel
from fairseq_memfusion.search.steps import writes_backwards

_FROM_THE_LEFT = ("prefix_size", "constraints", "lm_path")


def keep_reading_order(generator: Any, models: Any, args: Any) -> None:
    """Our own search does so by itself."""
    stock = getattr(generator, "stock", generator)
    networks = [getattr(model, "network", None) for model in models]
    if not (isinstance(stock, SequenceGenerator) and writes_backwards(networks)):
        return
    for name in _FROM_THE_LEFT:
        if getattr(args, name, None):
            raise InputError(f"a right-to-left model takes no {flag(name)}")

    @around(stock, "generate")
    def _(generate: Any, *args: Any, **kwargs: Any) -> list[Beam]:
        return [list(map(_turned_round, beam)) for beam in generate(*args, **kwargs)]


def _turned_round(hypothesis: dict[str, Any]) -> dict[str, Any]:
    last = len(hypothesis["tokens"]) - 1
    order = [*reversed(range(last)), last]
    turned = {key: hypothesis[key][order] for key in ("tokens", "positional_scores")}
    if hypothesis["attention"].ndim == 2:
        turned["attention"] = hypothesis["attention"][:, order]
    if isinstance(alignment := hypothesis["alignment"], list) and alignment:
        if isinstance(alignment[0], tuple):
            turned["alignment"] = [(source, order[target]) for source, target in alignment[::-1]]
        else:  # soft: a row for each token
            turned["alignment"] = [alignment[place] for place in order]
    return hypothesis | turned


def load_reranker(path: str, task: Any) -> NetworkModel:
    if not Path(path).is_file():
        raise InputError(f"--rerank-with {path}: no such checkpoint")
    if "model" not in read_checkpoint(Path(path)):
        raise InputError(f"--rerank-with {path}: not a fairseq checkpoint")
    try:
        (model,), _ = checkpoint_utils.load_model_ensemble([path], task=task)
    except RuntimeError:
        raise InputError(f"--rerank-with {path}: not a checkpoint of this data") from None
    if not isinstance(model, NetworkModel):
        raise InputError("--rerank-with takes one of our architectures: see `memfusion list`")
    return model.eval()
