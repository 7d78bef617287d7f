"""What this CPU can do, and how its memory allocator should behave."""

import ctypes
import platform
from functools import cache
from typing import Any

import torch

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4  # from glibc's malloc.h


@cache
def _avx512_features() -> dict[str, Any]:
    usable = torch.backends.mkldnn.is_available() and hasattr(torch.cpu, "get_capabilities")
    if usable and torch.backends.cpu.get_cpu_capability() == "AVX512":
        return dict(torch.cpu.get_capabilities())
    return {}


def runs_on_cpu(x: torch.Tensor) -> bool:
    """Whether the shortcuts for a CPU apply. They depend on the data, so no trace may take one."""
    return x.is_cpu and not torch.jit.is_tracing()


def has_native_bfloat16() -> bool:
    """Without these instructions bfloat16 is emulated, and far slower than float32."""
    return bool(_avx512_features().get("avx512_bf16"))


def onednn_beats_mkl() -> bool:
    """torch multiplies float32 with MKL, which leaves AVX-512 unused on AMD processors."""
    return "AMD" in _avx512_features().get("cpu_name", "")


def keep_freed_memory() -> None:
    """Stop glibc handing large blocks back, only to fault them in again at the next update."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_MXFAST, 0)  # small free blocks would keep large ones from merging
