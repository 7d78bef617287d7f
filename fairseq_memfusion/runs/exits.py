"""What asks training to stop, and what its exit codes mean."""

import signal

# In rising precedence: a job that is cancelled after its time warning must not look pre-empted.
STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
DIVERGED = 65  # the same command would fail again, so a script may go on without this run
LOST_PEER = 76  # this rank is well, but another has gone


def stopped_by(number: int) -> int:
    """The code after saving and leaving: the same as a shell gives for death by that signal."""
    return 128 + number


STOPPED = tuple(map(stopped_by, STOP_SIGNALS))
