"""A report's tables for the terminal, Markdown, LaTeX and CSV. A user's text stays text in each."""

import csv
import io
import re
import unicodedata

from fairseq_memfusion.report.settings import described, seed_of
from fairseq_memfusion.report.study import Study
from fairseq_memfusion.report.tables import Table, summary_tables

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # `\\` would take them as options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
    | {'"': r"\textquotedbl{}", "±": r"$\pm$", "×": r"$\times$", "Δ": r"$\Delta$", "–": "--"}
)
_LATEX_HEAD = r"% Needs booktabs and T1 fontenc. For Chinese names, XeLaTeX and xeCJK."


def one_line(text: str) -> str:
    """With no control characters, which a terminal would obey, and no bytes that are not text."""
    breaks = "Cc", "Cs", "Zl", "Zp"
    return "".join(" " if unicodedata.category(c) in breaks else c for c in text)


def _width(text: str) -> int:
    marks = sum(bool(unicodedata.combining(c)) for c in text)
    return len(text) + sum(unicodedata.east_asian_width(c) in "WF" for c in text) - marks


def _aligned(table: Table, rows: list[list[str]]) -> list[list[str]]:
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, column: int) -> str:
        room = " " * (widths[column] - _width(cell))
        return cell + room if column in table.text_columns else room + cell

    return [[padded(cell, column) for column, cell in enumerate(row)] for row in rows]


def as_text(study: Study) -> str:
    blocks = [[one_line(study.title)]]
    for table in summary_tables(study):
        rows = [list(map(one_line, row)) for row in (table.heads, *table.rows)]
        blocks.append(["  ".join(row).rstrip() for row in _aligned(table, rows)])
    blocks.append([*map(one_line, [*study.footnotes, *(f"note: {n}" for n in study.notes)])])
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~&$#@]|:(?=//)|(?<=www)\.", r"\\\g<0>", one_line(text))


def as_markdown(study: Study) -> str:
    blocks = [[_markdown(study.title)]]
    for table in summary_tables(study):
        rows = [list(map(_markdown, row)) for row in (table.heads, *table.rows)]
        rule = [":--" if i in table.text_columns else "--:" for i in range(len(table.heads))]
        rows = _aligned(table, [rows[0], rule, *rows[1:]])
        blocks.append([f"| {' | '.join(row)} |" for row in rows])
    blocks.append([f"- {_markdown(line)}" for line in (*study.footnotes, *study.notes)])
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def _latex(text: str, is_number: bool = False) -> str:
    escaped = re.sub("-(?=-)", "-\0", one_line(text)).translate(_LATEX).replace("\0", "{}")
    return re.sub(r"-(?=\d)", "$-$", escaped) if is_number else escaped


def as_latex(study: Study) -> str:
    lines = [_LATEX_HEAD, r"\begin{table*}", r"\centering\small"]
    lines.append(rf"\caption{{{_latex(study.title)}}}")
    for table in summary_tables(study):
        is_number = [column not in table.text_columns for column in range(len(table.heads))]
        head, *rows = (
            " & ".join(map(_latex, row, is_number)) + r" \\" for row in (table.heads, *table.rows)
        )
        columns = "".join("r" if number else "l" for number in is_number)
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule", *rows]
        lines += [r"\bottomrule", r"\end{tabular}\par\medskip"]
    lines += [r"\raggedright\footnotesize", *(rf"{_latex(line)}\par" for line in study.footnotes)]
    lines += [f"% note: {one_line(note)}" for note in study.notes]
    return "\n".join([*lines, r"\end{table*}"]) + "\n"


def _no_formula(value: object) -> object:
    """A spreadsheet would run such text. Numbers stay numbers."""
    if not isinstance(value, str):
        return round(value, 6) if isinstance(value, float) else value
    text = one_line(value)
    return f"'{text}" if re.match(r"\s*[-=+@－＝＋＠]", text) else text


def as_csv(study: Study) -> str:
    records = []
    for row in study.rows:
        runs = row.group.runs
        record: dict[str, object] = {"system": row.group.name, "runs": len(runs)}
        record["seeds"] = " ".join(map(seed_of, runs))
        for metric, result in row.results.items():
            low, high = result.interval or (None, None)
            values = {"sd": result.sd, "difference": result.difference, "low": low, "high": high}
            values |= {"p_sentences": result.p_sentences, "p_seeds": result.p_seeds}
            record |= {metric: result.mean} | {f"{metric}_{k}": v for k, v in values.items()}
            record[f"{metric}_verdict"] = result.verdict
        record |= {"bsv": row.bsv, "parameters": row.parameters and round(row.parameters)}
        record |= {"training_seconds": row.seconds}
        record |= {"sentences_per_second": row.sentences_per_second}
        record |= {f"{metric}_signature": text for metric, text in runs[0].signatures.items()}
        records.append(record | {"settings": described(row.group.settings)})
    file = io.StringIO()
    file.write("\ufeff")  # or Excel would garble Chinese
    csv.writer(file).writerows([list(records[0]), *(map(_no_formula, r.values()) for r in records)])
    return file.getvalue()
