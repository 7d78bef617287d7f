"""The second half of train.sh: keep all of fairseq's output in train.log, and show progress."""

import signal
import sys
from pathlib import Path
from threading import Event

from fairseq_memfusion.runs.progress import Progress
from fairseq_memfusion.runs.record import RunRecord
from fairseq_memfusion.runs.request import LAST_CHECKPOINT


def main(argv: list[str]) -> None:
    run = Path(argv[0])
    record = RunRecord.load(run)
    progress = Progress(record.updates)
    # Ctrl-C is for fairseq. Leaving first would break its pipe and lose the end of the log.
    interrupted = Event()
    signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    with (run / "train.log").open("ab", buffering=0) as log:
        log.write(f"+ {record.command}\n".encode())
        for line in sys.stdin.buffer:
            log.write(line)
            if record.trial_flags and b"| Saved checkpoint" in line:
                record.keep_trial_flags()
                record.save(run)
            summary = progress.summarize(line.decode(errors="replace").rstrip())
            if summary and not interrupted.is_set():
                print(summary, flush=True)
    if interrupted.is_set():
        saved = (run / LAST_CHECKPOINT).exists()
        outlook = "carries on from the last checkpoint" if saved else "starts from the beginning"
        print(f"stopped. The same command {outlook}")
