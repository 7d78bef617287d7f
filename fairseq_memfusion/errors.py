"""The error for input that the user can put right."""


class InputError(Exception):
    """Shown as one line, with no traceback. The message names the file, line and cause."""


class TrainingError(InputError):
    """A run cannot go on. The message says what is kept, and what to try."""


def cause_of(error: object) -> str:
    """Another library's message, as a part of one line of ours."""
    return " ".join(str(error).split())[:300]
