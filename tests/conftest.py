import subprocess
from pathlib import Path

import pytest

from fairseq_memfusion.text.sample import write_sample

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def sample_data(tmp_path_factory):
    """A small en-zh data folder. No split's size is a multiple of 8."""
    folder = tmp_path_factory.mktemp("sample")
    write_sample(folder, train=603, valid=21, test=21)
    splits = [w for s in ("train", "valid", "test") for w in (f"--{s}", folder / f"{s}.tsv")]
    command = [ROOT / "preprocess.sh", "--src", "en", "--tgt", "zh", *splits]
    subprocess.run([*command, "--out", folder / "data"], check=True, capture_output=True)
    return folder / "data"
