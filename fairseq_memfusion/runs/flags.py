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


def _is_flag(word: str) -> bool:
    return word.startswith("-") and not word[1:2].isdigit()


def as_table(words: Sequence[str]) -> dict[str, str]:
    """Each flag with its last values, which are "" for a switch. Leading other words are at ""."""
    values: dict[str, list[str]] = {"": []}
    flag = ""
    for word in words:
        if _is_flag(word):
            flag, equals, value = word.partition("=")
            values[flag] = [value] if equals else []
        else:
            values[flag].append(word)
    return {flag: " ".join(own) for flag, own in values.items() if flag or own}


def without(words: Sequence[str], unwanted: Collection[str]) -> list[str]:
    """Leave out those flags, and their values."""
    kept, keeping = [], True
    for word in words:
        if _is_flag(word):
            keeping = word.partition("=")[0] not in unwanted
        if keeping:
            kept.append(word)
    return kept
