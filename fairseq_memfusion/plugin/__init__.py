"""Everything that imports fairseq. Importing this package registers it all."""

from fairseq_memfusion.plugin import architectures, compat, criterion, optimizer, schedule, task

__all__ = ["architectures", "criterion", "optimizer", "schedule", "task"]

compat.apply_patches()
