"""The second half of evaluate.sh: put fairseq's translations in input order, and score them."""

import json
import re
from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.evaluation.scores import Scorer
from fairseq_memfusion.text.lines import read_lines, write_text_atomically


def best_translations(generated: Path) -> dict[int, str]:
    """By sentence number: the first `D-` line of each, which is its best."""
    found: dict[int, str] = {}
    for line in read_lines(generated):
        if match := re.fullmatch(r"D-(\d+)\t[^\t]*\t(.*)", line):
            found.setdefault(int(match[1]), match[2])
    return found


def main(argv: list[str]) -> None:
    work = Path(argv[0])
    plan = json.loads((work / "plan.json").read_text())
    references = list(read_lines(Path(plan["references"])))
    found = best_translations(work / "generated")
    if set(found) != set(range(len(references))):
        raise InputError(
            f"fairseq-generate translated {len(found):,} sentences, and {plan['references']} has "
            f"{len(references):,}: a score over some of them would mislead"
        )
    translations = [found[number] for number in range(len(references))]
    scores = Scorer(plan["lang"], plan["tokenized"]).score(translations, references)
    output = Path(plan["output"])
    report = json.dumps({**scores, "command": plan["command"]}, indent=2)
    write_text_atomically(output, "".join(f"{line}\n" for line in translations))
    write_text_atomically(output.with_suffix(".json"), report + "\n")
    print(f"wrote {output} and {output.with_suffix('.json')}")
