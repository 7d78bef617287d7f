"""A fairseq checkpoint as one of our networks, with the data that it was trained on."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils

from fairseq_memfusion.errors import InputError, cause_of
from fairseq_memfusion.models.network import Network
from fairseq_memfusion.plugin.architectures import arch_of, settings_of
from fairseq_memfusion.plugin.checkpoint_file import read_checkpoint
from fairseq_memfusion.plugin.identity import require_identity
from fairseq_memfusion.plugin.model import NetworkModel
from fairseq_memfusion.plugin.stock import BASELINE, from_stock
from fairseq_memfusion.plugin.survey import task_for
from fairseq_memfusion.runs.trained import dictionaries_of


class DataIsGone(InputError):
    pass


class Trained:
    def __init__(
        self, checkpoint: Path, data: Path | None = None, langs: Sequence[str | None] = (None, None)
    ) -> None:
        """`langs` are for a checkpoint that does not name its own."""
        state = _read(checkpoint)
        trained = _task_settings(state)
        data = data or dictionaries_of(checkpoint) or Path(str(trained.get("data")).split(":")[0])
        if not data.is_dir():
            raise DataIsGone(f"{checkpoint} was trained on {data}, which is not here: give --data")
        self.task = task_for(
            data, trained.get("source_lang") or langs[0], trained.get("target_lang") or langs[1]
        )
        self.langs: tuple[str, str] = self.task.cfg.source_lang, self.task.cfg.target_lang
        self.network, self.arch, self.config = self.load(checkpoint, state)

    def load(self, path: Path, state: dict[str, Any] | None = None) -> tuple[Network, str, Any]:
        """Another checkpoint of the same data: its network, architecture and settings."""
        saved = (state or _read(path)).get("extra_state", {}).get("identity", {})
        try:
            require_identity(self.task, saved)
            (model,), cfg = checkpoint_utils.load_model_ensemble([str(path)], task=self.task)
            if isinstance(model, NetworkModel):
                arch = arch_of(cfg.model)
                return model.network.eval(), arch, settings_of(arch, cfg.model)
            network, config = from_stock(model)
            return network, BASELINE, config
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except (RuntimeError, AssertionError, ValueError, KeyError) as error:
            cause = cause_of(error)
            raise InputError(f"{path} does not fit {self.task.folder.path}: {cause}") from None


def _read(path: Path) -> dict[str, Any]:
    state = read_checkpoint(path)
    if not (
        isinstance(state, dict) and "model" in state and (state.get("cfg") or state.get("args"))
    ):
        raise InputError(f"{path} is not a fairseq checkpoint")
    return state


def _task_settings(state: dict[str, Any]) -> dict[str, Any]:
    settings = state.get("args") or state["cfg"]["task"]
    return vars(settings) if isinstance(settings, Namespace) else settings
