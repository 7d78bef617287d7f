"""The second half of evaluate.sh: put fairseq's translations in input order, and score them."""

import json
import re
import sys
from pathlib import Path

from fairseq_memfusion.cli.scoring import described, shares
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.evaluation.scores import Scorer
from fairseq_memfusion.text.glossary import load_glossary
from fairseq_memfusion.text.lines import read_lines, write_text_atomically
from fairseq_memfusion.text.pipeline import TextPipeline

_LACKING = re.compile(r"warning: line (\d+): ")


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
    glossary = None
    if plan["glossary"]:
        langs, pipeline = (plan["source_lang"], plan["lang"]), TextPipeline.load(Path(plan["data"]))
        glossary = load_glossary(plan["glossary"], langs, plan["encoding"], pipeline)
    kept = shares(list(read_lines(Path(plan["sources"]))), translations, references, glossary)
    report = json.dumps({**scores, **kept, "command": plan["command"]}, indent=2)
    write_text_atomically(output, "".join(f"{line}\n" for line in translations))
    write_text_atomically(output.with_suffix(".json"), report + "\n")
    lacking = filter(None, map(_LACKING.match, read_lines(work / "log")))
    for match in sorted(lacking, key=lambda match: int(match[1])):
        print(match.string, file=sys.stderr)
    print(*described(kept), sep="\n")
    print(f"wrote {output} and {output.with_suffix('.json')}")
