"""Everything that a report says, before it takes any form."""

from dataclasses import dataclass
from pathlib import Path

from fairseq_memfusion.evaluation.significance import SEED
from fairseq_memfusion.report.comparison import Row, compare
from fairseq_memfusion.report.gaps import gaps
from fairseq_memfusion.report.groups import Group, find_group, grouped
from fairseq_memfusion.report.held_out import HeldOut, held_out_of
from fairseq_memfusion.runs.scored import Scored


@dataclass
class Study:
    rows: list[Row]  # the baseline is first
    held_out: HeldOut
    resamples: int
    notes: list[str]

    @classmethod
    def of(
        cls, runs: list[Scored], baseline: str | None, data: Path | None, resamples: int
    ) -> "Study":
        notes: list[str] = []
        runs = list({run.path.resolve(): run for run in runs}.values())
        groups = grouped(runs, notes)
        if baseline is not None:
            first = find_group(groups, baseline)
            groups.sort(key=lambda group: group is not first)
        held_out = held_out_of(runs, data, notes)
        rows = compare(groups, held_out, resamples)
        return cls(rows, held_out, resamples, [*notes, *gaps(groups)])

    @property
    def groups(self) -> list[Group]:
        return [row.group for row in self.rows]

    @property
    def first(self) -> Scored:
        """Its test set and signatures are those of all."""
        return self.rows[0].group.runs[0]

    @property
    def title(self) -> str:
        run = self.first
        unit = "documents" if run.is_of_documents else "sentences"
        return f"{'-'.join(run.langs)}, {run.split}, {run.sentences:,} {unit}"

    @property
    def footnotes(self) -> list[str]:
        """What a table cannot be read without."""
        lines = [f"BLEU: {self.first.signatures['bleu']}", f"chrF: {self.first.signatures['chrf']}"]
        lines.append("± is the standard deviation over seeds, and BSV the mean gap of two seeds.")
        if self.rows[1:]:
            lines += [
                f"p sent.: paired bootstrap over test sentences (bs:{self.resamples}|seed:{SEED}), "
                "with the models held fixed. p seeds: t-test over runs.",
                "Better or worse needs both below 0.05 after Holm's correction, and an interval "
                "without 0.",
            ]
        return lines
