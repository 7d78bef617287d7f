"""Makes a run folder ready for fairseq-train, and says what is about to happen."""

import platform
import shlex
from importlib.metadata import version

from fairseq_memfusion.plugin.plan import Plan
from fairseq_memfusion.plugin.recovery import recover
from fairseq_memfusion.plugin.survey import FAIRSEQ_VERSION
from fairseq_memfusion.runs.launch import Launch
from fairseq_memfusion.runs.lock import Role, lock
from fairseq_memfusion.runs.request import Request


def begin(request: Request, gpus: tuple[int, ...] | None) -> Launch:
    """`gpus` has the count of each launcher. This process must end before fairseq-train starts."""
    lock(request.run, Role.WRITER)
    for note in recover(request.run):
        print(note)
    plan = Plan(request, gpus)
    record = plan.record
    if plan.finished:
        print(f"{request.run} has finished {plan.finished}")
        return Launch([], [])
    record.command = shlex.join(plan.command)
    record.versions = _versions()
    record.save(request.run)
    for note in plan.notes:
        print(note)
    ranks = sum(plan.ranks)
    devices = f"{ranks} GPU{'s' * (ranks > 1)}" if plan.gpus else f"{ranks} CPU ranks"
    print(
        f"{f'resuming at update {plan.resumed.updates:,}' if plan.resumed else 'training'}: "
        f"{record.arch}, size {record.size}, {record.recipe} recipe, "
        f"{record.source_lang}-{record.target_lang}, {record.updates:,} updates, "
        f"on {devices if plan.gpus or ranks > 1 else 'the CPU'}"
    )
    return Launch(plan.command, plan.ranks, bool(plan.gpus), record.updates, plan.seconds_left)


def _versions() -> dict[str, str]:
    found = {name: version(name) for name in ("torch", "sacrebleu", "jieba", "fairseq_memfusion")}
    return {"python": platform.python_version(), "fairseq": FAIRSEQ_VERSION} | found
