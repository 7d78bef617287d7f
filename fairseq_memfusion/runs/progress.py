"""Reads fairseq's training log, and says the few things that someone waiting wants to know."""

import math
import re
import time
from datetime import timedelta

LOG_LINE = re.compile(r"\d{4}-\d\d-\d\d [\d:]+ \| (\w+) \| ([\w.]+) \| (.*)")
NUMBER = re.compile(r"(\w+)[= ](-?[\d.]+(?:e[-+]?\d+)?|nan|inf)\b")
_WORTH_SHOWING = (
    "Loaded checkpoint",
    "early stop",
    "done training",
    "validation signatures",
    "BERT",
    "left out",
    "an epoch",
    "word vectors",
    "stopping at",
    "Stopping training due to cumulative",
)


def is_log_line(line: str) -> bool:
    return bool(LOG_LINE.match(line))


def is_chatter(line: str) -> bool:
    """What every rank says as it starts."""
    match = LOG_LINE.match(line)
    return match[1] == "INFO" if match else line.startswith(("INFO:", "[Gloo]"))


class Progress:
    def __init__(self, total_updates: int, budget_seconds: float | None = None) -> None:
        self.total = total_updates
        self._budget = math.inf if budget_seconds is None else budget_seconds
        self._start = time.monotonic()
        self._first: tuple[int, float] | None = None  # an update, and when it was seen
        self._in_model_listing = False

    def summarize(self, line: str) -> tuple[str, str]:
        """What to show for one line of the log, and the time left. Either may be empty."""
        if not (match := LOG_LINE.match(line)):
            return self._unless_noise(line), ""
        level, name, message = match.groups()
        self._in_model_listing = message.endswith("Model(")
        if level != "INFO" or message.startswith(_WORTH_SHOWING):
            return message, ""
        if message.startswith("num. shared model params"):
            return f"{message.split()[4]} parameters", ""
        if message.startswith("training on"):  # fairseq's clock starts here
            self._start = time.monotonic()
        if name.startswith("fairseq") or name == "train":
            return "", ""
        numbers = dict(NUMBER.findall(message))
        if not {"loss", "num_updates"} <= numbers.keys():  # the user chose another log format
            return message, ""
        return (
            self._training(numbers) if name == "train_inner" else (_validation(name, numbers), "")
        )

    def _unless_noise(self, line: str) -> str:
        if self._in_model_listing:
            self._in_model_listing = line != ")"
            return ""
        return "" if is_chatter(line) else line

    def _training(self, numbers: dict[str, str]) -> tuple[str, str]:
        update, now = int(float(numbers["num_updates"])), time.monotonic()
        text = f"update {update:>6,}/{self.total:,}  epoch {int(numbers['epoch']):>3}"
        text += f"  loss {float(numbers['loss']):6.3f}  {float(numbers['wps']):>7,.0f} tokens/s"
        text += f"  tagging loss {numbers['tag_loss']}" if "tag_loss" in numbers else ""
        self._first = self._first or (update, now)
        if not (done := update - self._first[0]):
            return text, ""
        left = (now - self._first[1]) / done * (self.total - update)
        left = max(min(left, self._budget - (now - self._start)), 0)
        return text, f"{timedelta(seconds=round(left))} left"


def _validation(split: str, numbers: dict[str, str]) -> str:
    labels = {"loss": "loss", "bleu": "BLEU", "chrf": "chrF", "best_bleu": "best BLEU"}
    labels["box_hits"] = "box hits %"
    scores = "  ".join(f"{label} {numbers[key]}" for key, label in labels.items() if key in numbers)
    return f"{split} at update {int(float(numbers['num_updates'])):,}: {scores}"
