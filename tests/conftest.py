import gzip
from pathlib import Path

import pytest
from commands import call, lines
from tables import TRAIN, write_table

from fairseq_memfusion.cli import preprocess_begin
from fairseq_memfusion.text.sample import write_sample

ROOT = Path(__file__).parent.parent
SPLITS = "train", "valid", "test"
SLOW = "commands", "contract", "gpu_command", "ranks", "recurrent_commands", "specialist"


def pytest_collection_modifyitems(items):
    """Slow files go first, so that no core waits for one at the end."""
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in SLOW)


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    """No split's size is a multiple of 8."""
    folder = tmp_path_factory.mktemp("text")
    write_sample(folder, train=603, valid=21, test=21)
    return folder


def preprocess(text, name, *flags, direction=("zh", "en")):
    splits = [word for split in SPLITS for word in (f"--{split}", text / f"{split}.tsv")]
    flags = ["--src", direction[0], "--tgt", direction[1], "--columns", "en,zh", *splits, *flags]
    call(ROOT / "preprocess.sh", *flags, "--out", text / name)
    return text / name


@pytest.fixture(scope="session")
def parsed_data(text):
    """Each character is a word, under the one before it."""
    for split in SPLITS:
        with (text / f"{split}.conllu").open("w", encoding="utf-8") as file:
            for line in lines(text / f"{split}.tsv"):
                for place, word in enumerate("".join(line.split("\t")[1].split())):
                    tag = "X" if word.isascii() else "NOUN"
                    print(place + 1, word, "_", tag, *"__", place, *"___", sep="\t", file=file)
                print(file=file)
    return preprocess(text, "parsed", "--conllu", *(text / f"{s}.conllu" for s in SPLITS))


@pytest.fixture(scope="session")
def sample_data(text):
    return preprocess(text, "data", direction=("en", "zh"))


@pytest.fixture
def begin(tmp_path, monkeypatch):
    """Run only the Python half of preprocess.sh, which decides everything."""
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "train.tsv", TRAIN)

    def begin(flags="", tgt="zh"):
        work = tmp_path / f"work{len(list(tmp_path.glob('work*')))}"
        work.mkdir()
        usual = f"--src en --tgt {tgt} --train train.tsv --out out"
        preprocess_begin.main([str(work), *usual.split(), *flags.split()])
        return work / "data"

    return begin


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(
            gzip.compress(data, 6) if name[-3:].lower() == ".gz" else data
        )
        return tmp_path / name

    return write
