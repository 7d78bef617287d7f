"""Opens a checkpoint without running any code from it."""

import pickle
from pathlib import Path
from typing import Any

import torch

from fairseq_memfusion.errors import InputError


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, LookupError, pickle.UnpicklingError):
        raise InputError(f"{path} is damaged, or is not a checkpoint") from None
