"""The error for input that the user can put right."""


class InputError(Exception):
    """Shown as one line, with no traceback. The message names the file, line and cause."""
