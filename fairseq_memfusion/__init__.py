"""A fairseq model zoo for low-resource, technical machine translation."""

import sys
from pathlib import Path

USER_DIR = Path(__file__).absolute().parent

# `--user-dir` imports this package after fairseq, and expects that to register everything.
# Any other import must stay quick, and fairseq takes seconds to load.
if "fairseq" in sys.modules:
    from fairseq_memfusion import plugin  # noqa: F401
