"""Run the scripts and fairseq's commands as a user does."""

import os
import re
import subprocess
import sys
from pathlib import Path

from fairseq_memfusion import USER_DIR

BIN = Path(sys.executable).parent
OURS = ["--user-dir", USER_DIR, "--task", "memfusion_translation"]


def environment():
    return os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}


def call(*command, stdin="", ok=True, cwd=None):
    words = [str(word) for word in command]
    done = subprocess.run(
        words, input=stdin, capture_output=True, encoding="utf-8", env=environment(), cwd=cwd
    )
    assert (done.returncode == 0) == ok, done.stdout[-3000:] + done.stderr[-3000:]
    assert "Traceback" not in done.stdout + done.stderr
    return done.stdout if ok else done.stderr


def stub_commands(folder, bodies):
    """Each notes its arguments in the file `calls`, and then runs its body."""
    for name, body in bodies.items():
        (stub := folder / name).parent.mkdir(parents=True, exist_ok=True)
        stub.write_text(f'#!/bin/sh\necho "{stub.name} $*" >>calls\n{body}\n')
        stub.chmod(0o755)


def lines(path):
    return path.read_text(encoding="utf-8").splitlines()


def translations(output):
    return re.findall(r"^D-\d+\t\S+\t(.*)$", output, re.MULTILINE)
