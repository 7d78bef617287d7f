"""Patches for fairseq-preprocess, which spends nearly all its time on these two things."""

import os
from typing import Any

import numpy as np
import torch
from fairseq.binarizer import VocabularyDatasetBinarizer
from fairseq.file_chunker_utils import ChunkLineIterator
from fairseq.tokenizer import tokenize_line

from fairseq_memfusion.plugin.compat.wrapping import around


def apply_patches() -> None:
    @around(ChunkLineIterator, "__iter__")
    def _(lines: Any, chunk: Any) -> Any:
        """fairseq asks for its place in the file after each line, which decodes the text again."""
        size = os.fstat(chunk._fd.fileno()).st_size
        return (
            iter(chunk._fd)
            if (chunk._start_offset, chunk._end_offset) == (0, size)
            else lines(chunk)
        )

    @around(VocabularyDatasetBinarizer, "binarize_line")
    def _(binarize_line: Any, binarizer: Any, line: str, summary: Any) -> torch.Tensor:
        """fairseq writes each id into a tensor by itself."""
        ids = [*map(binarizer.dict.indices.get, line.split()), binarizer.dict.eos()]
        is_usual = binarizer.append_eos and binarizer.tokenize is tokenize_line
        is_usual &= not (binarizer.already_numberized or binarizer.reverse_order)
        if None in ids or not is_usual or summary.replaced is None:  # it counts the unknown words
            return binarize_line(binarizer, line, summary)
        summary.num_seq += 1
        summary.num_tok += len(ids)
        return torch.from_numpy(np.array(ids, np.int32))
