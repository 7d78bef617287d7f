"""The second half of evaluate.sh: put fairseq's translations in input order, and score them."""

import json
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_memfusion.cli.scoring import described, shares
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.evaluation.scores import Scorer
from fairseq_memfusion.runs.counts import Counts
from fairseq_memfusion.runs.data import DataFolder
from fairseq_memfusion.runs.history import History
from fairseq_memfusion.runs.scored import checksum_of
from fairseq_memfusion.text.documents import documents_of, joined_documents
from fairseq_memfusion.text.glossary import load_glossary
from fairseq_memfusion.text.lines import read_lines, write_text_atomically
from fairseq_memfusion.text.pipeline import TextPipeline

_LACKING = re.compile(r"warning: line (\d+): ")
_SPEED = re.compile(r"Translated [\d,]+ sentences .* \(([\d.]+) sentences/s, [\d.]+ tokens/s\)")


def best_translations(generated: Path) -> dict[int, str]:
    """By sentence number: the first `D-` line of each, which is its best."""
    found: dict[int, str] = {}
    for line in read_lines(generated):
        if match := re.fullmatch(r"D-(\d+)\t[^\t]*\t(.*)", line):
            found.setdefault(int(match[1]), match[2])
    return found


def _by_document(plan: dict[str, Any], scorer: Scorer, *sides: list[str]) -> dict[str, float]:
    """Comparable with the BLEU of `--documents`."""
    data = DataFolder(Path(plan["data"]))
    if not data.has_documents(plan["split"]):
        return {}
    documents = documents_of(data.documents(plan["split"], len(sides[0])))
    hyps, refs = (joined_documents(lines, documents) for lines in sides)
    return {"documents": len(documents), "document_bleu": scorer.score(hyps, refs)["bleu"]}


def _speed(work: Path) -> float | None:
    """By fairseq-generate's own clock, which runs only during the search."""
    logged = (line for name in ("log", "generated") for line in read_lines(work / name))
    found = (_SPEED.search(line) for line in logged if not re.match(r"[A-Z]-\d+\t", line))
    return next((float(match[1]) for match in found if match), None)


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
    scorer = Scorer(plan["lang"], plan["tokenized"])
    pairs = zip(translations, references, strict=True)
    rows = np.array([scorer.counts([hyp], reference)[0] for hyp, reference in pairs])
    scores = scorer.scores_of(rows.sum(0).tolist(), len(rows))
    by_document = _by_document(plan, scorer, translations, references)
    output = Path(plan["output"])
    glossary = None
    if plan["glossary"]:
        langs, pipeline = (plan["source_lang"], plan["lang"]), TextPipeline.load(Path(plan["data"]))
        glossary = load_glossary(plan["glossary"], langs, plan["encoding"], pipeline)
    sources = list(read_lines(Path(plan["sources"])))
    kept = shares(sources, translations, references, glossary)
    checksum = checksum_of(sources, references)
    origin = {
        "sentences_per_second": _speed(work),
        "text_sha256": checksum,
        "updates": History.read(output.parent).updates,
        "command": plan["command"],
    }
    report = json.dumps({**scores, **by_document, **kept, **origin}, indent=2)
    lengths = list(map(Scorer(plan["source_lang"]).length, sources))
    Counts(lengths, rows).save(output.with_suffix(".json"), checksum, translations)
    write_text_atomically(output, "".join(f"{line}\n" for line in translations))
    write_text_atomically(output.with_suffix(".json"), report + "\n")
    lacking = filter(None, map(_LACKING.match, read_lines(work / "log")))
    for match in sorted(lacking, key=lambda match: int(match[1])):
        print(match.string, file=sys.stderr)
    print(*described(kept), sep="\n")
    if by_document:
        print("BLEU of the {documents:,} documents: {document_bleu:.2f}".format(**by_document))
    print(f"wrote {output} and {output.with_suffix('.json')}")
