"""What the first launcher of a job works out, and every launcher then starts."""

from dataclasses import dataclass

from fairseq_memfusion.errors import InputError


@dataclass(frozen=True)
class Launch:
    command: list[str]  # empty if the run has finished
    ranks: list[int]  # how many each launcher starts
    on_gpu: bool = False
    updates: int = 0
    seconds_left: float | None = None  # of a wall-clock budget

    def commands(self, launcher: int, first_device: int, rendezvous: str) -> dict[int, list[str]]:
        """That launcher's commands, by rank."""
        if sum(self.ranks) == 1:
            return {0: self.command}
        first = sum(self.ranks[:launcher])
        return {
            first + local: [
                *self.command,
                *("--distributed-init-method", rendezvous, "--distributed-no-spawn"),
                *("--distributed-rank", str(first + local)),
                *("--device-id", str(first_device + local if self.on_gpu else 0)),
            ]
            for local in range(self.ranks[launcher])
        }


def choose_ranks(gpus: tuple[int, ...], wanted: int | None, cpu: bool) -> tuple[list[int], int]:
    """From each launcher's GPUs: how many ranks each starts, and how many GPUs that is in all."""
    on_gpu = any(gpus) and not cpu
    if on_gpu and not all(gpus):
        raise InputError(f"task {gpus.index(0)} of the job has no GPU, and others have")
    ranks = list(gpus) if on_gpu else [1] * len(gpus)
    if wanted and wanted != sum(ranks):
        each, rest = divmod(wanted, len(gpus))
        if rest or (on_gpu and each > min(gpus)):
            has = f"{sum(gpus)} GPUs" if on_gpu else f"{len(gpus)} tasks"
            raise InputError(f"--distributed-world-size {wanted} does not fit this job's {has}")
        ranks = [each] * len(gpus)
    return ranks, sum(ranks) * on_gpu
