"""Runs one contender of translate_speed.py, and writes its translations, time and memory.

Each has a process of its own, which imports only what that contender needs. The time leaves out
loading. CTranslate2 and `Translator` are timed from text to text, through the same pipeline.
"""

import argparse
import io
import json
import re
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

Job = dict[str, Any]
Outcome = tuple[list[str], float]  # the translations, and the seconds


def megabytes(process: int | str, kind: str) -> float:
    """From Linux's own count. The usual `ru_maxrss` is never under the parent's size."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.split(f"{kind}:")[1].split()[0]) / 1024


def _timed(translate: Callable[[list[Any]], list[str]], lines: list[Any], job: Job) -> Outcome:
    translate(lines[:1])
    start = time.perf_counter()
    calls = [[line] for line in lines] if job["one_at_a_time"] else [lines]
    found = [line for call in calls for line in translate(call)]
    return found, time.perf_counter() - start


def translator(job: Job) -> Outcome:
    from fairseq_memfusion.search.beam import Settings
    from fairseq_memfusion.search.folder import ModelFolder
    from fairseq_memfusion.search.translator import FAST, Translator
    from fairseq_memfusion.text.marking import Marker

    settings = Settings(**job["search"], **(FAST if job["fast"] else {}))
    folder = ModelFolder(Path(job["model"]))
    marker = Marker(folder.pipeline, folder.record.source_lang)  # no slots, as the peers have none
    loaded = Translator([folder], settings, job["fast"], "cpu", job["cores"], False, marker)
    return _timed(loaded.translate, job["texts"], job)


def ctranslate2(job: Job) -> Outcome:
    import ctranslate2

    from fairseq_memfusion.text.pipeline import TextPipeline

    pipeline = TextPipeline.load(Path(job["pipeline"]))
    loaded = ctranslate2.Translator(
        job["model"],
        compute_type=job["type"],
        inter_threads=job["workers"],
        intra_threads=job["threads"],
    )
    search, size = job["search"], job["batch"]

    def translate(texts: list[str]) -> list[str]:
        """Longest first, and with each batch's own length limit, as the others have."""
        lines = [pipeline.encode(text, job["lang"]).split() for text in texts]
        order = sorted(range(len(lines)), key=lambda index: -len(lines[index]))
        results = []
        for start in range(0, len(order), size):
            batch = [lines[index] for index in order[start : start + size]]
            limit = int(search["max_len_a"] * (len(batch[0]) + 1) + search["max_len_b"])
            results += loaded.translate_batch(
                batch,
                beam_size=search["beam"],
                min_decoding_length=search["min_len"],
                max_decoding_length=limit,
                disable_unk=True,
                use_vmap=job["map"],
                asynchronous=len(lines) > 1,
            )
        results = [result.result() for result in results] if len(lines) > 1 else results
        found = {index: " ".join(r.hypotheses[0]) for index, r in zip(order, results, strict=True)}
        return [pipeline.decode(found[index]) for index in range(len(lines))]

    return _timed(translate, job["texts"], job)


def fairseq(job: Job) -> Outcome:
    """The real command, by its own clock: that runs only while it searches."""
    import logging

    import torch
    from fairseq_cli import generate, interactive

    torch.serialization.add_safe_globals([argparse.Namespace])
    words = [job["data"], "--path", job["model"], "--cpu", "--unkpen", "inf", *job["flags"]]
    for name, value in job["search"].items():
        words += ["--" + name.replace("_", "-"), str(value)]
    sys.argv[1:] = [*words, "--required-batch-size-multiple", "1", "--num-workers", "0"]
    screen = io.StringIO()
    logging.getLogger().addHandler(logging.StreamHandler(screen))
    logging.getLogger().setLevel(logging.INFO)
    with redirect_stdout(screen):
        (interactive if job["one_at_a_time"] else generate).cli_main()
    shown = screen.getvalue()
    found = {int(n): line for n, line in re.findall(r"^H-(\d+)\t\S+\t(.*)", shown, re.MULTILINE)}
    if job["one_at_a_time"]:
        seconds = float(re.findall(r"translation time: ([\d.]+)", shown)[-1])
    else:
        seconds = len(found) / float(re.findall(r"\(([\d.]+) sentences/s", shown)[-1])
    return [found[number] for number in range(len(found))], seconds


if __name__ == "__main__":
    path = Path(sys.argv[1])
    given = json.loads(path.read_text())
    outcome = globals()[given["runner"]](given)
    path.write_text(json.dumps([*outcome, megabytes("self", "VmHWM")]))
