"""TMX: each unit holds any number of languages."""

import sys
from functools import lru_cache

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.pairs import Pair
from fairseq_memfusion.text.readers.markup import children, text_of, units
from fairseq_memfusion.text.readers.names import code_of, find, is_traditional
from fairseq_memfusion.text.readers.reading import Context, Part
from fairseq_memfusion.text.readers.source import Source


def read_tmx(source: Source, context: Context) -> list[Part]:
    part = Part(name=source.name)
    langs, wanted = context.reading.langs, (context.reading.document_column or "").lower()
    seen: set[str] = set()
    for unit, line, _ in units(source, ("tu",)):
        variants = children(unit, "tuv")
        tags = tuple(v.get("xml:lang") or v.get("lang", "") for v in variants)
        seen.update(tags)
        try:
            found = _sides(tags, langs)
        except InputError as error:
            raise InputError(f"{source.name}, line {line}: {error}") from None
        sides = [
            "" if i is None else "".join(map(text_of, children(variants[i], "seg"))) for i in found
        ]
        document = context.whole(source.name)
        for prop in children(unit, "prop") if wanted else ():
            if prop.get("type", "").lower() in (wanted, f"x-{wanted}"):
                document = sys.intern(text_of(prop).strip())
        pair = Pair(sides[0], sides[1], source.name, line, document)
        blank = bool(pair.source.strip()) != bool(pair.target.strip())
        part.add(pair, "missing_language" if None in found else "untranslated" * blank)
    if seen and not part.pairs and None in _sides(tuple(seen), langs):
        raise other_languages(source.name, seen, langs)
    return [part]


def other_languages(name: str, tags: set[str], langs: tuple[str, str]) -> InputError:
    return InputError(
        f"{name}: its languages are {', '.join(sorted(filter(None, tags))) or 'not stated'}, not "
        f"{langs[0]} and {langs[1]}; check --src and --tgt"
    )


@lru_cache(maxsize=1000)
def _sides(tags: tuple[str, ...], langs: tuple[str, str]) -> tuple[int | None, int | None]:
    sides = []
    for flag, lang in zip(("--src", "--tgt"), langs, strict=True):
        # A unit that lacks simplified Chinese must not give its traditional Chinese instead.
        found = [
            i
            for i in find(tags, lang)
            if {is_traditional(code_of(tags[i])), is_traditional(code_of(lang))} != {True, False}
        ]
        if len(choices := sorted({tags[i].lower() for i in found})) > 1:
            raise InputError(f"{lang} could be {' or '.join(choices)}; give one of them as {flag}")
        sides.append(found[0] if found else None)
    return sides[0], None if sides[0] == sides[1] else sides[1]
