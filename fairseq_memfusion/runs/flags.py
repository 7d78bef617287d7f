"""fairseq flags, as a table and as the words of a command line."""

from collections.abc import Collection, Sequence

Flags = dict[str, object]  # "--flag": its value, or True for a switch


def as_arguments(flags: Flags) -> list[str]:
    return [
        word
        for flag, value in flags.items()
        for word in ([flag] if value is True else [flag, str(value)])
    ]


def names(words: Sequence[str]) -> set[str]:
    return {word.partition("=")[0] for word in words if word.startswith("-")}


def without(words: Sequence[str], unwanted: Collection[str]) -> list[str]:
    """Leave out those flags, and their values."""
    kept, keeping = [], True
    for word in words:
        if word.startswith("-") and not word[1:2].isdigit():
            keeping = word.partition("=")[0] not in unwanted
        if keeping:
            kept.append(word)
    return kept
