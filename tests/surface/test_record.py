import pytest

from tests.surface.record import check

Failed = pytest.fail.Exception


@pytest.fixture
def file(tmp_path):
    (tmp_path / "flags.txt").write_text("--gpus\n--name\n")
    return tmp_path / "flags.txt"


def test_an_addition_fails_until_it_is_recorded(file):
    lines = ["--gpus", "--key", "--name"]
    with pytest.raises(Failed, match=r"(?s)\+ --key\n.*--rewrite"):
        check(file, lines, rewrite=False)
    check(file, lines, rewrite=True)
    assert file.read_text() == "--gpus\n--key\n--name\n"
    check(file, lines[::-1], rewrite=False)


@pytest.mark.parametrize("rewrite", [False, True])
@pytest.mark.parametrize("lines", [["--gpus"], ["--gpus", "--title"], []])
def test_a_removal_fails_and_is_never_recorded(file, lines, rewrite):
    with pytest.raises(Failed, match=r"(?s)removed or changed.*  - --name\n"):
        check(file, lines, rewrite)
    assert file.read_text() == "--gpus\n--name\n"
