"""What may be loaded as a checkpoint."""

import pytest
import torch
from fairseq.checkpoint_utils import load_checkpoint_to_cpu
from toys import build, toy_task

from fairseq_memfusion.errors import InputError


class Stranger:
    pass


def test_checkpoints_are_still_not_unpickled_freely(tmp_path):
    torch.save({"model": Stranger()}, tmp_path / "checkpoint.pt")
    with pytest.raises(Exception, match="Weights only load failed"):
        load_checkpoint_to_cpu(str(tmp_path / "checkpoint.pt"))


def test_a_checkpoint_of_a_newer_format_is_refused():
    model = build(toy_task(), "transformer_baseline")
    with pytest.raises(InputError, match="newer fairseq_memfusion"):
        model.load_state_dict(model.state_dict() | {"format_version": torch.tensor(2)})
