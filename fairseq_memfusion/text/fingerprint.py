"""A hash of what decides a data folder's content, so that the same command leaves it alone."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict

from fairseq_memfusion.text.pairs import Corpus
from fairseq_memfusion.text.settings import Settings

# An unused option must leave the hash as it is in folders that were made without that option.
_HASHED_ONLY_IF_SET = ("cut_held_out", "keep", "chinese_script", "by_document", "grows")


def fingerprint(
    corpora: Mapping[str, Corpus], settings: Settings, analysis: str, version: int
) -> str:
    """The same for the same pairs and settings, wherever and however the files are stored.

    `version` is a folder's format. The first knew neither normalisation nor documents.
    """
    given = {k: v for k, v in asdict(settings).items() if v or k not in _HASHED_ONLY_IF_SET}
    if version == 1:
        del given["normalize"]
    digest = hashlib.sha256((json.dumps([version, given]) + analysis).encode())
    for name, corpus in corpora.items():
        for pair in corpus.pairs:
            document = pair.document if version > 1 else ""
            digest.update(f"{name}{document}\n{pair.source}\n{pair.target}\n".encode())
            if pair.weight != 1:
                digest.update(f"weight {pair.weight!r}\n".encode())
    return digest.hexdigest()
