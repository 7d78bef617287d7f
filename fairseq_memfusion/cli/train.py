"""train.sh: work out the fairseq-train command, and run it once for each device."""

import argparse
import gc
import logging
import multiprocessing
import os
import signal
import sys
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path

from fairseq_memfusion.cluster.job import Job
from fairseq_memfusion.cluster.place import Place, find_place
from fairseq_memfusion.cluster.ranks import Ending
from fairseq_memfusion.cluster.team import Solo, Team
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.models.presets import ARCHITECTURES
from fairseq_memfusion.processes import die_with_parent
from fairseq_memfusion.runs.data import DataFolder
from fairseq_memfusion.runs.exits import STOPPED, stopped_by
from fairseq_memfusion.runs.flags import names
from fairseq_memfusion.runs.launch import Launch
from fairseq_memfusion.runs.lock import Role, lock, remove_if_unused
from fairseq_memfusion.runs.output import Output
from fairseq_memfusion.runs.recipes import RECIPES
from fairseq_memfusion.runs.record import RECORD_FILE
from fairseq_memfusion.runs.request import LAST_CHECKPOINT, Request


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="train.sh",
        usage="%(prog)s DATA RUN [options] [any fairseq-train flag]",
        description="Train a model on DATA, in the folder RUN. Run it again to resume.",
        epilog="Useful fairseq flags: --bf16, --stop-time-hours H, --patience N.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a folder from preprocess.sh")
    add("run", type=Path, metavar="RUN", help="where the checkpoints and the log go")
    add(
        "--arch",
        "-a",
        metavar="NAME",
        help="see `memfusion list`; default: the flagship, or the parent's",
    )
    add("--size", choices=("tiny", "small", "base"), help="default: from the data and the machine")
    add("--recipe", choices=tuple(RECIPES))
    add("--parent", type=Path, help="fine-tune this run, checkpoint or model folder")
    add("--tokens-per-update", type=int, metavar="N", help="over all devices; default: from DATA")
    add(
        "--distributed-world-size",
        type=int,
        dest="world_size",
        metavar="N",
        help="GPUs or CPU ranks to use; default: every GPU, or as torchrun or srun has it",
    )
    add("--fp32", action="store_true", help="no fp16 on a GPU, and no bfloat16 on a CPU")
    return parser


def _request(argv: list[str]) -> Request:
    parser = _parser()
    args, flags = parser.parse_known_args(argv)
    if [Path(word) for word in argv[:2]] != [args.data, args.run]:
        parser.error("DATA and RUN come first")
    if args.arch not in (None, *ARCHITECTURES):
        raise InputError(f"no architecture is called {args.arch}: see `memfusion list`")
    if args.tokens_per_update is not None and args.tokens_per_update < 1:
        raise InputError("--tokens-per-update must be at least 1")
    if args.world_size is not None and args.world_size < 1:
        raise InputError("--distributed-world-size must be at least 1")
    if "--save-dir" in names(flags):
        raise InputError("RUN is where the checkpoints go: leave out --save-dir")
    if by_hand := names(flags) & {"--distributed-init-method", "--distributed-rank"}:
        raise InputError(f"train.sh sets {min(by_hand)}: start it with torchrun or srun instead")
    if args.run.resolve() == DataFolder(args.data).path.resolve():
        raise InputError("RUN must be a folder of its own, not DATA")
    if args.world_size:
        flags += ["--distributed-world-size", str(args.world_size)]
    if args.parent:
        if other := names(flags) & {"--finetune-from-model", "--restore-file"}:
            raise InputError(f"give --parent or {min(other)}, not both")
        flags += ["--parent", str(args.parent.resolve())]
    return Request(**vars(args), flags=tuple(flags))


def _begin(request: Request, gpus: tuple[int, ...] | None) -> Launch:
    logging.disable(logging.INFO)
    gc.disable()  # a fifth of the time that fairseq takes to import, in a process that is brief
    from fairseq_memfusion.plugin.begin import begin

    return begin(request, gpus)


def _plan(request: Request, gpus: tuple[int, ...] | None) -> Launch:
    """In a process of its own, so that this one does not hold fairseq and the data all run long."""
    is_new = not request.run.exists()
    lock(request.run, Role.LAUNCHER)
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), die_with_parent) as pool:
            return pool.submit(_begin, request, gpus).result()
    except BrokenExecutor:
        raise InputError("killed while reading the data and the checkpoints") from None
    finally:
        if is_new:
            remove_if_unused(request.run)


def _agree_on_a_plan(request: Request, team: Solo) -> Launch | Ending:
    run = request.run.resolve()
    if isinstance(team, Team) and team.place.index:
        return team.receive(run)
    try:
        launch = _plan(request, team.gather(run))
    except (InputError, OSError) as error:
        team.share(str(error))
        raise
    team.share(launch)
    return launch


def _train(request: Request, team: Solo) -> Ending:
    launch, leads = _agree_on_a_plan(request, team), team.place.index == 0
    if isinstance(launch, Ending):
        return launch
    if not launch.command:
        return Ending(0)
    if not (request.run / RECORD_FILE).exists():
        message = f"error: {os.uname().nodename} cannot see {request.run}: all nodes must share it"
        team.report(ending := Ending(1, message))
        return ending
    output = Output(launch, request.run if leads else None)
    ending = Job(launch, team, output).run()
    if ending.code in STOPPED and leads:
        saved = (request.run / LAST_CHECKPOINT).exists()
        outlook = "carries on from the last checkpoint" if saved else "starts from the beginning"
        output.say(f"stopped. The same command {outlook}")
    elif ending.message:
        output.log(ending.message)
    return ending


def main(argv: list[str]) -> None:
    request = _request(argv)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # there is nothing to save yet
    place = Place() if request.world_size == 1 else find_place(os.environ)
    team = (Team if place.count > 1 else Solo)(place)
    try:
        ending = _train(request, team)
    finally:
        team.leave()
    # What every launcher knows is said only once on each node.
    if ending.message and not (place.local_index and ending == team.ending):
        print(ending.message, file=sys.stderr)
    if ending.code == stopped_by(signal.SIGINT):  # only dying of it stops the user's shell loop too
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    sys.exit(ending.code)
