"""A full disk ends TensorBoard's curves, and not the training, which may yet find room to save."""

import logging
import threading
from typing import Any

from fairseq.logging import progress_bar

from fairseq_memfusion.plugin.compat.wrapping import around

logger = logging.getLogger(__name__)


def apply_patches() -> None:
    failed = threading.Event()

    @around(progress_bar.TensorboardProgressBarWrapper, "_log_to_tensorboard")
    def _(log: Any, *args: Any) -> None:
        try:
            if not failed.is_set():
                log(*args)
        except OSError as error:
            logger.warning("TensorBoard's curves end here: %s", error.strerror)
            progress_bar._tensorboard_writers.clear()  # closing them would fail again
            failed.set()

    @around(threading, "excepthook")
    def _(show: Any, hook: Any) -> None:
        # The writer's thread hands its error to the function above, and would print it too.
        if not type(hook.thread).__module__.startswith("tensorboard."):
            show(hook)
