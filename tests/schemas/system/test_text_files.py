import gzip
import os

import pytest

from tenure.schemas.errors import BadInput
from tenure.schemas.system.text_files import read_lines, read_text

# Statistical detectors misread text as short as this.
SHORT_TEXTS = ["a\n", "s3cr+et-~{x~}\n", "pä$$w0rd\n", "user,budgets\n王,视觉\n"]
UNICODE_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


@pytest.mark.parametrize("encoding", UNICODE_ENCODINGS)
@pytest.mark.parametrize("text", SHORT_TEXTS)
def test_unicode_is_read_exactly_whether_or_not_it_is_gzipped(path, text, encoding):
    for data in (text.encode(encoding), gzip.compress(text.encode(encoding))):
        path.write_bytes(data)
        assert read_text(path) == text


@pytest.mark.parametrize(("name", "encoding"), [("señor", "cp1252"), ("иван", "koi8-r")])
def test_another_encoding_is_refused_and_never_guessed(path, name, encoding):
    path.write_bytes(f"user\n{name}\n".encode(encoding))
    with pytest.raises(BadInput, match="line 2: this is not UTF-8 text"):
        read_text(path)


def test_a_lenient_reader_spells_out_an_invalid_byte(path):
    path.write_bytes(b"user\nse\xf1or\n")
    assert list(read_lines(path, lenient=True)) == ["user\n", "se\\xf1or\n"]


def test_a_gzip_with_a_wrong_checksum_is_called_damaged(path):
    path.write_bytes(gzip.compress(b"a\n")[:-8] + bytes(8))
    with pytest.raises(BadInput, match="is damaged"):
        read_text(path)


def test_a_pipe_is_read(path):
    reading, writing = os.pipe()
    os.write(writing, "a\r\nb".encode("utf-16"))
    os.close(writing)
    path.symlink_to(f"/dev/fd/{reading}")
    assert read_text(path) == "a\nb\n"
    os.close(reading)
