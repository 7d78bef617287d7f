"""Which of a job's launchers this train.sh is, as torchrun or srun has told it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from fairseq_memfusion.errors import InputError

_TORCHRUN = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_PORTS = range(15_000, 32_000)  # below those that Linux hands out by itself


@dataclass(frozen=True)
class Place:
    index: int = 0
    count: int = 1
    host: str = ""  # of launcher 0
    port: int = 0
    local_index: int | None = None  # on its node. None takes every GPU that it can see

    def devices(self, visible: int) -> range:
        """The GPUs that are this launcher's own."""
        if self.local_index is None or visible <= 1:  # Slurm may show each task only its own
            return range(visible)
        if self.local_index >= visible:
            raise InputError(f"this node has {visible} GPUs: start at most that many tasks on it")
        return range(self.local_index, self.local_index + 1)


def find_place(environment: Mapping[str, str]) -> Place:
    try:
        if all(name in environment for name in _TORCHRUN):
            return _under_torchrun(environment)
        # A batch script has SLURM_NTASKS and SLURM_PROCID too, but is one process and not a step.
        if int(environment.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
            return _under_srun(environment)
    except (KeyError, ValueError) as error:
        raise InputError(f"the launcher's variables are incomplete or wrong: {error}") from None
    return Place()


def _under_torchrun(environment: Mapping[str, str]) -> Place:
    index, count, host, port = (environment[name] for name in _TORCHRUN)
    if not 0 <= int(index) < int(count):
        raise ValueError(f"RANK is {index} and WORLD_SIZE is {count}")
    return Place(int(index), int(count), host, int(port), int(environment.get("LOCAL_RANK", 0)))


def _under_srun(environment: Mapping[str, str]) -> Place:
    tasks, nodes, job, step, index, local_index = (
        int(environment[f"SLURM_{name}"])
        for name in ("STEP_NUM_TASKS", "STEP_NUM_NODES", "JOB_ID", "STEP_ID", "PROCID", "LOCALID")
    )
    host = environment.get("MASTER_ADDR") or _first_host(environment["SLURM_STEP_NODELIST"])
    port = int(environment.get("MASTER_PORT") or _PORTS[(job * 101 + step) % len(_PORTS)])
    return Place(index, tasks, host, port, None if tasks == nodes else local_index)


def _first_host(nodes: str) -> str:
    """Of a list like `gpu[07-09,12],cpu3`. scontrol would tell, but a container may not have it."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).partition(",")[0]
