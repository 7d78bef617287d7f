"""What the task does with a batch to translate, where its sources are more than their tokens."""

import sys
from dataclasses import replace
from typing import Any

from fairseq.token_generation_constraints import unpack_constraints
from torch import Tensor

from fairseq_memfusion.plugin.batches import Original
from fairseq_memfusion.plugin.compat.interactive_input import read_as_translate_does
from fairseq_memfusion.plugin.generator import Beam, sources_of
from fairseq_memfusion.plugin.interactive import RawLines
from fairseq_memfusion.plugin.lines import translate_lines
from fairseq_memfusion.search.lines import Line, LineEncoder, SourceEncoder, report
from fairseq_memfusion.text.marking import Marker
from fairseq_memfusion.text.segments import Segmenter


class Inference:
    def __init__(self, task: Any, marker: Marker, most_tokens: int, reports: bool) -> None:
        self._task, self._marker, self._encoder = task, marker, SourceEncoder(marker)
        self._most_tokens, self._reports = most_tokens, reports
        self.raw_lines: RawLines | None = None

    def expect_raw_lines(self, splits: bool) -> None:
        segmenter = Segmenter(self._marker, self._task.training_lengths(self._most_tokens), splits)
        self.raw_lines = RawLines(LineEncoder(segmenter, [self._task.annotator.of_lines]))
        read_as_translate_does(self._marker.lang)

    def takes_over(self) -> bool:
        return self._marker.is_active or bool(self.raw_lines and self.raw_lines.batch)

    def translate(
        self, generator: Any, models: Any, sample: dict[str, Any], constraints: Tensor | None
    ) -> list[Beam]:
        if self.raw_lines and self.raw_lines.batch:
            numbers, lines = self.raw_lines.take(constraints)
        else:
            lines = self._whole_lines(sample)
            numbers = [int(index) + 1 for index in sample.get("id", range(len(lines)))]
        if constraints is not None:
            lines = [self._beside(*pair) for pair in zip(lines, constraints, strict=True)]
        dictionary = self._task.tgt_dict
        beams = translate_lines(lines, self._encoder, dictionary, generator, models, constraints)
        for number, beam in sorted(zip(numbers, beams, strict=True), key=lambda pair: pair[0]):
            if self._reports and beam[0].get("missing"):
                print(report(number, beam[0]["missing"]), file=sys.stderr)
        return beams

    def _beside(self, line: Line, constraints: Tensor) -> Line:
        """With no slot for what a constraint already gives."""
        decode, spell = self._marker.pipeline.decode, self._task.tgt_dict.string
        forced = "\n".join(decode(spell(phrase)) for phrase in unpack_constraints(constraints))
        if not any(span.text in forced for part in line.segments for _, span in part.slots):
            return line
        marker, (segment, *_) = replace(self._marker, forced=forced), line.segments
        found = self._task.annotator.of_lines([segment.text])
        annotations = {key: rows[0] for key, rows in found.items()}
        return SourceEncoder(marker).whole(segment.text, annotations, self._most_tokens)

    def _whole_lines(self, sample: dict[str, Any]) -> list[Line]:
        decode, spell = self._marker.pipeline.decode, self._task.src_dict.string
        originals = sample.get("originals") or [
            Original(decode(spell(source.tokens)), source.annotations)
            for source in sources_of(sample["net_input"])
        ]
        return [self._encoder.whole(x.text, x.annotations, self._most_tokens) for x in originals]
