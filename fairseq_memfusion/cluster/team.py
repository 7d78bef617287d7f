"""What the launchers of one job tell each other: their devices, the plan, and how it ended."""

import json
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from threading import Thread, Timer

from fairseq_memfusion.cluster.place import Place
from fairseq_memfusion.cluster.ranks import Ending
from fairseq_memfusion.errors import InputError
from fairseq_memfusion.runs.exits import LOST_PEER
from fairseq_memfusion.runs.launch import Launch

_MEETING = timedelta(minutes=10)
_PLANNING = timedelta(hours=1)  # it may fetch a BERT
_QUIET_WAIT = 15  # seconds
_BEAT = 0.25  # seconds
# Seconds that launcher 0, which may host the store, waits for the others to finish, or to hear why
# they cannot.
_FAREWELL, _LAST_WORDS = 10, 2


class Solo:
    """A job with one launcher."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.first_device = 0
        self.rendezvous = ""  # where the ranks meet, if it must be on the network
        self.ending: Ending | None = None  # what other launchers know
        self.beats: dict[int, int] = {}  # of the launchers that this one watches

    def gather(self, run: Path) -> tuple[int, ...] | None:
        """For launcher 0: the GPUs of each launcher. None is one launcher, with all it sees."""
        return None if self.place.local_index is None else (self._take_gpus(),)

    def _take_gpus(self) -> int:
        import torch

        devices = self.place.devices(torch.cuda.device_count())
        self.first_device = devices.start
        return len(devices)

    def share(self, plan: Launch | str) -> None:
        """For launcher 0: the plan, or why there is none."""

    def report(self, ending: Ending) -> None:
        pass

    def leave(self) -> None:
        pass


class Team(Solo):
    """Several launchers, around a torch.distributed store."""

    def __init__(self, place: Place) -> None:
        import torch.distributed as dist

        super().__init__(place)
        self._others = range(1, place.count)
        self._reports: list[Ending] = []
        self._leaving = self._has_reported = False
        self._beating = Thread(target=self._beat, daemon=True)
        with self._meeting():
            url = f"tcp://{place.host}:{place.port}"
            store, _, _ = next(dist.rendezvous(url, place.index, place.count, timeout=_MEETING))
        self._store = dist.PrefixStore("memfusion", store)

    @contextmanager
    def _meeting(self) -> Iterator[None]:
        note = (
            f"waiting for all {self.place.count} tasks to meet at {self.place.host}:"
            f"{self.place.port}. --distributed-world-size 1 trains alone"
        )
        reminder = Timer(_QUIET_WAIT, print, [note], {"flush": True})
        if self.place.index == 0:
            reminder.start()
        try:
            yield
        except RuntimeError as error:
            raise InputError(
                f"the {self.place.count} launchers could not meet at {self.place.host}:"
                f"{self.place.port} (MASTER_ADDR and MASTER_PORT change that): "
                f"{str(error).splitlines()[0]}"
            ) from None
        finally:
            reminder.cancel()

    def _take(self, key: str, timeout: timedelta) -> dict:
        """torchrun keeps its store when it restarts a job, so no key may stay."""
        with self._meeting():
            self._store.wait([key], timeout)
            value = json.loads(self._store.get(key))
            self._store.delete_key(key)
        return value

    def gather(self, run: Path) -> tuple[int, ...]:
        others = [self._take(f"hello {index}", _MEETING) for index in self._others]
        for other in others:
            if other["run"] != str(run):
                raise InputError(
                    f"the tasks of one job train one model, but were given {run} and "
                    f"{other['run']}: add --distributed-world-size 1 for each to train alone"
                )
        return self._take_gpus(), *(other["gpus"] for other in others)

    def share(self, plan: Launch | str) -> None:
        with socket.create_server(("", 0)) as free:
            self.rendezvous = f"tcp://{self.place.host}:{free.getsockname()[1]}"
        token = uuid.uuid4().hex
        content = asdict(plan) if isinstance(plan, Launch) else plan
        message = json.dumps({"plan": content, "rendezvous": self.rendezvous, "token": token})
        with self._meeting():
            for index in self._others:
                self._store.set(f"plan {index}", message)
        self._start_beating(token, self._others)

    def receive(self, run: Path) -> Launch | Ending:
        """For the other launchers."""
        hello = json.dumps({"run": str(run), "gpus": self._take_gpus()})
        with self._meeting():
            self._store.set(f"hello {self.place.index}", hello)
        message = self._take(f"plan {self.place.index}", _PLANNING)
        self.rendezvous = message["rendezvous"]
        self._start_beating(message["token"], range(1))
        if isinstance(message["plan"], str):
            self.ending = Ending(1, f"error: {message['plan']}")
            return self.ending
        return Launch(**message["plan"])

    def _start_beating(self, token: str, watched: range) -> None:
        self._token, self.beats = token, dict.fromkeys(watched, 0)
        self._beating.start()

    def _beat(self) -> None:
        """The store is used here alone from now on: a call blocks for long if a node vanishes."""
        try:
            while not self._leaving:
                self._exchange()
                time.sleep(_BEAT)
            self._exchange()
            left = f"{self._token} left"
            self._store.add(left, 1)
            while self.place.index == 0 and self._store.add(left, 0) < self.place.count:
                time.sleep(_BEAT)
        except RuntimeError:
            lost = f"error: lost contact with {self.place.host}, where rank 0 ran"
            self.ending = self.ending or Ending(LOST_PEER, lost)

    def _exchange(self) -> None:
        store, token = self._store, self._token
        while self._reports:
            ending = self._reports.pop()
            store.compare_set(f"{token} end {ending.weight}", "", json.dumps(asdict(ending)))
        for key in (f"{token} end {weight}" for weight in range(3)):
            if store.check([key]):
                self.ending = Ending(**json.loads(store.get(key)))
        store.add(f"{token} beat {self.place.index}", 1)
        self.beats = {index: store.add(f"{token} beat {index}", 0) for index in self.beats}

    def report(self, ending: Ending) -> None:
        self._reports.append(ending)
        self._has_reported = True

    def leave(self) -> None:
        self._leaving = True
        with suppress(RuntimeError):  # it never began
            self._beating.join(_LAST_WORDS if self._has_reported else _FAREWELL)
