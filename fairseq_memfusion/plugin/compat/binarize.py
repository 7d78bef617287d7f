"""A patch for fairseq-preprocess."""

from typing import Any

import numpy as np
import torch
from fairseq.binarizer import VocabularyDatasetBinarizer

from fairseq_memfusion.plugin.compat.wrapping import around


def apply_patches() -> None:
    @around(VocabularyDatasetBinarizer, "binarize_line")
    def _(binarize_line: Any, binarizer: Any, line: str, summary: Any) -> torch.Tensor:
        """fairseq writes each id into a tensor by itself, which is nearly all of its time."""
        is_plain = binarizer.append_eos and not (
            binarizer.already_numberized or binarizer.reverse_order
        )
        ids = [*map(binarizer.dict.indices.get, binarizer.tokenize(line)), binarizer.dict.eos()]
        if None in ids or not is_plain or summary.replaced is None:  # it counts the unknown words
            return binarize_line(binarizer, line, summary)
        summary.num_seq += 1
        summary.num_tok += len(ids)
        return torch.from_numpy(np.array(ids, np.int32))
