"""A fairseq model zoo for low-resource, technical machine translation."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_memfusion.errors import InputError

if TYPE_CHECKING:
    from fairseq_memfusion.search.translator import Translation, Translator

__all__ = ["USER_DIR", "InputError", "Translation", "Translator"]

USER_DIR = Path(__file__).absolute().parent


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fairseq_memfusion.search import translator

    return getattr(translator, name)


# `--user-dir` imports this package after fairseq, and expects that to register everything.
# Any other import must stay quick, and fairseq takes seconds to load.
if "fairseq" in sys.modules:
    from fairseq_memfusion import plugin  # noqa: F401
