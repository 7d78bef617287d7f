"""Tell which column of a table is the source and which the target."""

from collections.abc import Sequence

import regex

from fairseq_memfusion.text.languages import same_code, same_language, script_of

Order = tuple[int, int]  # the source's column and the target's
_ROLES = (("source", "src"), ("target", "tgt", "trg", "translation"))
_NAMES = {"english": "en", "german": "de", "french": "fr", "英文": "en", "中文": "zh"}
_SAMPLE = 2000


def order_by_names(names: Sequence[str], langs: tuple[str, str]) -> Order | None:
    """From a header row, --columns or file endings: None unless both sides are named once."""
    names = [_NAMES.get(name.strip().lower(), name.strip().lower()) for name in names]
    codes = [name if regex.fullmatch(r"[a-z0-9_-]+", name) else "" for name in names]
    for found in (
        [[i for i, code in enumerate(codes) if same_code(code, lang)] for lang in langs],
        [[i for i, code in enumerate(codes) if same_language(code, lang)] for lang in langs],
        [[i for i, name in enumerate(names) if name in role] for role in _ROLES],
    ):
        match found:
            case [[source], [target]] if source != target:
                return source, target
    return None


def scripts_differ(langs: tuple[str, str]) -> bool:
    scripts = [script_of(lang) for lang in langs]
    return scripts[0] != scripts[1] and bool(set(scripts) - {"Latin", None})


def order_by_script(rows: Sequence[Sequence[str]], langs: tuple[str, str]) -> Order | None:
    """The order of the first two columns, if their scripts show it clearly."""
    rows = [row for row in rows if len(row) > 1 and row[0].strip() and row[1].strip()]
    rows = rows[:: len(rows) // _SAMPLE + 1]

    def share(column: int, script: str | None) -> float:
        letter = regex.compile(rf"\p{{{script or 'L'}}}")
        return sum(bool(letter.search(row[column])) for row in rows) / max(1, len(rows))

    source, target = map(script_of, langs)
    for first, second in (0, 1), (1, 0):
        # Latin letters turn up in text of every language, so only other scripts are evidence.
        leads = [
            share(own, script) - share(other, script)
            for script, own, other in ((source, first, second), (target, second, first))
            if script not in ("Latin", None)
        ]
        if max(leads, default=0) > 0.3 and min(share(first, source), share(second, target)) > 0.3:
            return first, second
    return None
