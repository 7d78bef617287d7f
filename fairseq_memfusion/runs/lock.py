"""One job to a run folder.

These are the operating system's locks. They end with their process, however it dies, and a data
loader's forks do not inherit them.
"""

import fcntl
import logging
import os
import socket
import time
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

from fairseq_memfusion.errors import InputError

logger = logging.getLogger(__name__)

LOCK_FILE = ".lock"
_PATIENCE = 2.0  # seconds: a job that was just killed takes a moment to let go


class Role(IntEnum):
    """Each locks its own byte of the file, so one job's two processes do not exclude each other."""

    LAUNCHER = 0  # train.sh
    WRITER = 1  # whatever writes checkpoints: fairseq-train, with or without train.sh


def lock(run: Path, role: Role) -> None:
    """Held until this process ends."""
    path, deadline = run / LOCK_FILE, time.monotonic() + _PATIENCE
    while True:
        run.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, role)
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                break
        except (BlockingIOError, PermissionError, FileNotFoundError):
            pass
        except OSError as error:
            logger.warning("%s cannot be locked (%s): keep other jobs out of it", run, error)
            return
        holder = os.read(descriptor, 200).decode(errors="replace").strip()
        os.close(descriptor)
        if time.monotonic() > deadline:
            raise InputError(
                f"{run} is in use by {holder or 'another job'}: stop that job, or give another "
                "run folder"
            )
        time.sleep(0.1)
    with suppress(OSError):  # a full disk is reported by what needs the space
        os.write(descriptor, f"process {os.getpid()} on {socket.gethostname()}".ljust(200).encode())


def remove_if_unused(run: Path) -> None:
    """A refused command leaves no folder behind."""
    if [path.name for path in run.iterdir()] == [LOCK_FILE]:
        (run / LOCK_FILE).unlink()
        with suppress(OSError):
            run.rmdir()
