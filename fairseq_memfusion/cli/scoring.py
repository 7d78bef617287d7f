"""The shares that `memfusion score` and evaluate.sh give beside BLEU and chrF."""

from collections.abc import Iterator, Sequence

from fairseq_memfusion.evaluation.kept import Share, numbers_kept, terms_kept
from fairseq_memfusion.text.glossary import Glossary

_NAMES = {"numbers_kept": "numbers and identifiers kept", "terms_kept": "glossary terms kept"}


def shares(
    sources: Sequence[str], hyps: Sequence[str], refs: Sequence[str], glossary: Glossary | None
) -> dict[str, Share]:
    found = {"numbers_kept": numbers_kept(sources, hyps, refs)}
    if glossary:
        found["terms_kept"] = terms_kept(map(glossary.translations, sources), hyps)
    return found


def described(found: dict[str, Share]) -> Iterator[str]:
    for key, share in found.items():
        counts = f"{share['kept']:,} of {share['of']:,}"
        percent = share["percent"]
        yield f"{_NAMES[key]}: " + (
            "none occur" if percent is None else f"{percent:.2f}% ({counts})"
        )
