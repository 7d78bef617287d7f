import gzip

import pytest

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.lines import (
    MAX_LINE_BYTES,
    read_lines,
    write_lines,
    write_text_atomically,
)

LINES = ["继电器", "", "a\rb\u2028c\x85d\x0ce\0f", "last"]


@pytest.mark.parametrize("name", ["plain", "packed.gz"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(("between", "end"), [("\n", "\n"), ("\r\n", "\r\n"), ("\n", "")])
def test_only_lf_ends_a_line(tmp_path, name, encoding, between, end):
    data = (between.join(LINES) + end).encode(encoding)
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    assert list(read_lines(tmp_path / name)) == LINES


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("gbk", "a\n继电器\n".encode("gbk"), "gbk, line 2: not UTF-8"),
        ("wide", "a\n".encode("utf-16"), "wide, line 1: not UTF-8"),
        ("cut.gz", gzip.compress(b"a\nb\n")[:-6], r"cut.gz, line \d: broken gzip"),
        ("text.gz", b"a\nb\n", "text.gz, line 1: broken gzip"),
        ("long", b"a\n" + b"x" * (MAX_LINE_BYTES + 1), "long, line 2: .* 1,000,000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named_with_the_line(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=message):
        list(read_lines(tmp_path / name))


def test_written_lines_come_back_exactly(tmp_path):
    lines = ["\ufeffstarts with a BOM", "ends with a CR\r", *LINES]
    write_lines(tmp_path / "file", lines)
    assert list(read_lines(tmp_path / "file")) == lines


def test_a_failed_write_keeps_the_old_file(tmp_path):
    write_text_atomically(tmp_path / "file", "old")
    with pytest.raises(UnicodeEncodeError):
        write_text_atomically(tmp_path / "file", "new \ud800")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
