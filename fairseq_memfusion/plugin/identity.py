"""What a checkpoint records of its data: with other words, or turned round, it talks nonsense."""

import hashlib
import json
from typing import Any

from fairseq_memfusion.errors import InputError


def identity_of(task: Any) -> dict[str, str]:
    """Of a translation task, ours or fairseq's."""
    symbols = json.dumps([task.src_dict.symbols, task.tgt_dict.symbols])
    return {
        "direction": f"--source-lang {task.cfg.source_lang} --target-lang {task.cfg.target_lang}",
        "dictionaries": hashlib.sha256(symbols.encode()).hexdigest(),
    }


def require_identity(task: Any, saved: dict[str, str]) -> None:
    ours = identity_of(task)
    if saved.get("direction", ours["direction"]) != ours["direction"]:
        raise InputError(f"the checkpoint was trained with {saved['direction']}: give those")
    if saved.get("dictionaries", ours["dictionaries"]) != ours["dictionaries"]:
        raise InputError(
            f"the checkpoint was trained with other dictionaries than {task.cfg.data} has"
        )
