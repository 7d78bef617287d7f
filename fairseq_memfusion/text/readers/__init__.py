"""Read sentence pairs from tables, aligned files and translation memories. See docs/input.md."""

from fairseq_memfusion.text.readers.inputs import read_splits
from fairseq_memfusion.text.readers.reading import Reading, add_input_options, reading_from

__all__ = ["Reading", "add_input_options", "read_splits", "reading_from"]
