"""Everything that imports fairseq. Importing this package registers it all."""

from fairseq_memfusion.plugin import architectures, compat, criterion, optimizer, schedule
from fairseq_memfusion.plugin.methods import task

__all__ = ["architectures", "criterion", "optimizer", "schedule", "task"]

compat.apply_patches()
