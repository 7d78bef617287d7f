"""What a run's log says of its training: its size, its time and its validations."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from fairseq_memfusion.runs.progress import LOG_LINE, NUMBER

LOG_FILES = "train.log", "hydra_train.log"
_HYDRA_LINE = re.compile(r"\[[\d-]+ [\d:,]+\]\[([\w.]+)\]\[\w+\] - (.*)")
_CHECKPOINT = re.compile(r"(Saved|Loaded) checkpoint .* @ (\d+) updates")
_PARAMETERS = re.compile(r"num\. (?:shared )?model params: (\d[\d,]*)")
_GPU = re.compile(r"rank +\d+: capabilities = .* name = (.*)")


@dataclass(frozen=True)
class Validation:
    update: int
    seconds: float | None
    scores: dict[str, float]  # loss, and bleu and chrf where they were worked out


@dataclass
class History:
    """Only of the training that led to the run's last state. Updates that a crash or a return to
    an earlier checkpoint undid are left out, and so is the time between two starts."""

    parameters: int | None = None
    updates: int | None = None
    seconds: float | None = None  # None where the log lacks the beginning
    validations: list[Validation] = field(default_factory=list)
    finished: bool = False
    devices: str = ""

    @classmethod
    def read(cls, run: Path) -> "History":
        reader = _Reader()
        if path := next((run / name for name in LOG_FILES if (run / name).is_file()), None):
            with path.open(encoding="utf-8", errors="replace") as file:
                for line in file:
                    reader.take(line.rstrip())
        return reader.history


class _Reader:
    """It goes by the lines' dates, since fairseq's `wall` stays at zero in a resumed run."""

    def __init__(self) -> None:
        self.history = History()
        self._saved: dict[int, tuple[float | None, list[Validation]]] = {}
        self._clock: float | None = None
        self._last: datetime | None = None
        self._split = ""  # of several, the first chooses the best checkpoint
        self._gpu = ""

    def take(self, line: str) -> None:
        if not (match := LOG_LINE.match(line) or _HYDRA_LINE.match(line)):
            return
        name, message = match.groups()[-2:]
        try:
            self._tick(datetime.fromisoformat(line.removeprefix("[")[:19]))
            if name.startswith("fairseq"):
                self._event(message)
            else:
                self._numbers(name, message)
        except (ValueError, OverflowError):  # a kill or a full disk cut the line short
            return

    def _tick(self, now: datetime) -> None:
        if self._clock is not None and self._last:
            self._clock += max((now - self._last).total_seconds(), 0)  # a clock may be put back
        self._last = now

    def _event(self, message: str) -> None:
        history = self.history
        if match := _PARAMETERS.match(message):
            history.parameters = int(match[1].replace(",", ""))
        elif match := _GPU.match(message):
            self._gpu = match[1]
        elif match := re.match(r"training on (\d+) devices", message):
            history.devices, self._gpu = f"{match[1]} × {self._gpu or 'CPU'}", ""
        elif message.startswith("No existing checkpoint found"):
            self._go_back(0)
        elif match := _CHECKPOINT.match(message):
            if match[1] == "Loaded":
                self._go_back(int(match[2]))
            else:
                self._reach(int(match[2]))
                self._saved[int(match[2])] = self._clock, list(history.validations)
        elif message.startswith("done training"):
            history.finished = True

    def _go_back(self, update: int) -> None:
        history = self.history
        if not update:
            self._saved = {0: (0.0, [])}
        if update in self._saved:
            self._clock, kept = self._saved[update]
        else:  # it was killed as it saved, or this is another log than it began with
            kept = [v for v in history.validations if v.update <= update]
            self._clock = history.seconds if 0 < (history.updates or 0) <= update else None
        history.validations, history.finished = list(kept), False
        self._reach(update)

    def _reach(self, update: int) -> None:
        self.history.updates, self.history.seconds = update, self._clock

    def _numbers(self, name: str, message: str) -> None:
        if message.startswith("{"):  # --log-format json
            message = re.sub(rf'"(?:{re.escape(name)}_)?(\w+)": "?', r"\1 ", message)
        numbers = {key: float(value) for key, value in NUMBER.findall(message)}
        if not {"loss", "num_updates"} <= numbers.keys():
            return
        self._reach(update := int(numbers["num_updates"]))
        if name not in ("train", "train_inner") and self._split in ("", name):
            scores = {key: numbers[key] for key in ("loss", "bleu", "chrf") if key in numbers}
            earlier = [v for v in self.history.validations if v.update < update]
            self.history.validations = [*earlier, Validation(update, self._clock, scores)]
            self._split = name
