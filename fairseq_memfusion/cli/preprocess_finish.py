"""The second half of preprocess.sh: check what fairseq wrote, and put the folder in place."""

import argparse
import json
from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text import folder


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="memfusion preprocess-finish", description=__doc__)
    parser.add_argument("work", type=Path, help="the folder that preprocess-begin filled")
    work = parser.parse_args(argv).work
    plan = json.loads((work / "plan.json").read_bytes())
    data = work / "data"
    if missing := folder.missing_files(data):
        raise InputError(f"fairseq-preprocess did not write {missing[0]}")
    (data / "preprocess.log").unlink(missing_ok=True)  # it names only temporary files
    folder.DATA.publish(data, Path(plan["out"]), plan["overwrite"])
    print(f"wrote {plan['out']}")
