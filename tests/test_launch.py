"""Which ranks a job starts, on hardware and under launchers that the tests do not have."""

import random

import numpy as np
import pytest
import torch
from test_plan import parsed, pretend_trained
from toys import PAD, batch, sentences, toy_task

from fairseq_memfusion.cluster.job import Job
from fairseq_memfusion.cluster.place import Place, find_place
from fairseq_memfusion.cluster.ranks import Ending
from fairseq_memfusion.cluster.team import Solo
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.plugin.compat.updates import in_steps, shares
from fairseq_memfusion.plugin.plan import Plan
from fairseq_memfusion.runs.exits import DIVERGED, LOST_PEER
from fairseq_memfusion.runs.launch import Launch, choose_ranks
from fairseq_memfusion.runs.output import Output
from fairseq_memfusion.runs.progress import Progress
from fairseq_memfusion.runs.request import Request


def slurm(**variables):
    usual = {"JOB_ID": 77, "STEP_ID": 0, "PROCID": 0, "LOCALID": 0, "STEP_NODELIST": "a"}
    return {f"SLURM_{name}": str(value) for name, value in (usual | variables).items()}


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("gpu[07-09,12],cpu3", "gpu07"), ("a,b[1-2]", "a"), ("r[1-2]n[3,5]", "r1n3"), ("n-1", "n-1")],
)
def test_srun_with_a_task_a_node_takes_every_gpu(nodes, first):
    place = find_place(slurm(STEP_NUM_TASKS=2, STEP_NUM_NODES=2, STEP_NODELIST=nodes, PROCID=1))
    assert (place.index, place.count, place.host, place.devices(4)) == (1, 2, first, range(4))


def test_srun_with_a_task_a_gpu():
    place = find_place(slurm(STEP_NUM_TASKS=8, STEP_NUM_NODES=2, PROCID=6, LOCALID=2))
    assert (place.devices(4), place.devices(1), place.devices(0)) == (
        range(2, 3),
        range(1),
        range(0),
    )
    with pytest.raises(InputError, match="has 2 GPUs"):
        place.devices(2)
    assert place.port != find_place(slurm(STEP_NUM_TASKS=8, STEP_NUM_NODES=2, JOB_ID=78)).port


def test_a_batch_script_is_one_launcher_and_torchrun_wins_over_srun():
    assert find_place(slurm(NTASKS=8, NNODES=2)) == Place()
    torchrun = {"RANK": "5", "WORLD_SIZE": "8", "MASTER_ADDR": "h", "MASTER_PORT": "9"}
    both = slurm(STEP_NUM_TASKS=2, STEP_NUM_NODES=2) | torchrun | {"LOCAL_RANK": "1"}
    assert find_place(both) == Place(5, 8, "h", 9, 1)
    with pytest.raises(InputError, match="RANK is 9 and WORLD_SIZE is 8"):
        find_place(torchrun | {"RANK": "9"})


def test_ranks_are_numbered_across_uneven_nodes():
    launch = Launch(["train"], *choose_ranks((2, 3), None, cpu=False))
    found = {
        rank: (int(command[-3]), int(command[-1]))
        for launcher in (0, 1)
        for rank, command in launch.commands(launcher, 0, "tcp://h:1").items()
    }
    assert found == {0: (0, 0), 1: (1, 1), 2: (2, 0), 3: (3, 1), 4: (4, 2)}
    assert Launch(["train"], [1, 1], True).commands(1, 3, "")[1][-2:] == ["--device-id", "3"]


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(("code", "expected"), [(DIVERGED, 65), (3, 1)])
def test_of_a_ranks_failures_only_divergence_keeps_its_code(monkeypatch, ranks, code, expected):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # a job keeps its handlers
    script = f'case "$*" in *"-rank 0"*) exit {LOST_PEER};; esac; echo "error: why"; exit {code}'
    launch = Launch(["sh", "-c", script], [ranks])
    assert Job(launch, Solo(Place()), Output(launch, None)).run() == Ending(expected, "error: why")


@pytest.mark.parametrize(
    ("gpus", "wanted", "cause"),
    [((2,), 4, "this job's 2 GPUs"), ((0, 0), 3, "this job's 2 tasks"), ((1, 0), None, "no GPU")],
)
def test_devices_that_do_not_fit_are_refused(gpus, wanted, cause):
    with pytest.raises(InputError, match=cause):
        choose_ranks(gpus, wanted, cpu=False)


@pytest.mark.parametrize("recipe", ["default", "memory-fusion"])
def test_the_updates_do_not_depend_on_the_devices(sample_data, tmp_path, recipe):
    request = Request(sample_data, tmp_path, size="tiny", recipe=recipe, flags=("--max-epoch", "2"))
    plans = [parsed(Plan(request, gpus)) for gpus in ((0,), (1,), (3,), (8, 8))]
    assert [args.distributed_world_size for args in plans] == [1, 1, 3, 16]
    assert len({(a.tokens_per_update, a.sentences_per_update, a.max_update) for a in plans}) == 1


@pytest.mark.parametrize(("visible", "ranks"), [(8, [4]), (2, [2]), (0, [1])])
def test_an_earlier_world_size_holds_where_it_fits(
    sample_data, tmp_path, monkeypatch, visible, ranks
):
    flags = "--distributed-world-size", "4"
    pretend_trained(Plan(Request(sample_data, tmp_path, world_size=4, flags=flags), (8,)))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    assert Plan(Request(sample_data, tmp_path)).ranks == ranks
    assert Plan(Request(sample_data, tmp_path), (1, 1)).ranks == [1, 1]


@pytest.mark.parametrize("flags", [("--max-tokens", "100"), ("--batch-size", "4")])
@pytest.mark.parametrize("recipe", ["default", "memory-fusion"])
def test_smaller_steps_on_resuming_leave_the_updates(sample_data, tmp_path, recipe, flags):
    first = Plan(Request(sample_data, tmp_path, size="tiny", recipe=recipe))
    pretend_trained(first)
    before, after = parsed(first), parsed(Plan(Request(sample_data, tmp_path, flags=flags)))
    assert after.tokens_per_update == before.tokens_per_update
    assert after.sentences_per_update == before.sentences_per_update


def test_bf16_is_kept_on_resuming(sample_data, tmp_path):
    pretend_trained(Plan(Request(sample_data, tmp_path, flags=("--bf16",)), (1,)))
    args = parsed(Plan(Request(sample_data, tmp_path), (1,)))
    assert (args.bf16, args.fp16, args.tpu) == (True, False, False)


@pytest.mark.parametrize("seed", range(20))
def test_shares_and_steps_hold_each_sentence_once_within_the_limits(seed):
    rng, task = random.Random(seed), toy_task(annotated=True)
    count, ranks, limit = rng.randint(5, 40), rng.randint(1, 5), rng.randint(13, 200)
    sources, targets = (sentences(rng.choices(range(1, 13), k=count), seed=s) for s in (0, 1))
    seen = []
    for rank in range(ranks):
        (share,) = shares([np.arange(count)], rank, ranks)
        sample = batch(task, [sources[i] for i in share], [targets[i] for i in share])
        parts = in_steps(sample, PAD, limit, 7)
        assert sum(part["ntokens"] for part in parts) == sample["ntokens"]
        for part in parts:
            assert max(part["target"].numel(), part["net_input"]["src_tokens"].numel()) <= limit
            assert 0 < len(part["net_input"]["src_vectors"]) == part["nsentences"] <= 7
            seen += share[part["id"].tolist()].tolist()
    assert sorted(seen) == list(range(count))


@pytest.mark.parametrize(("budget", "left"), [(None, "0:15:00 left"), (400, "0:04:50 left")])
def test_the_time_left_is_the_sooner_of_the_updates_and_the_budget(monkeypatch, budget, left):
    monkeypatch.setattr("time.monotonic", iter([0, 10, 110]).__next__)
    progress = Progress(1050, budget)
    line = "2027-01-01 10:00:00 | INFO | train_inner | epoch 001: 1 / 9 loss=3, wps=9, num_updates="
    shown = [progress.summarize(f"{line}{update}")[1] for update in (50, 150)]
    monkeypatch.undo()
    assert shown == ["", left]
