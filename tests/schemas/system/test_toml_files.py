import pytest

from tenure.schemas.errors import BadInput
from tenure.schemas.system.toml_files import read_toml

REFUSED = {
    "pasted space": ("a = 1\r\nb =\xa02", r"line 2, column 4\). .* is a no-break space"),
    "curly quote": ("a = \u201c7d\u201d", "is a left double quotation mark"),
    "bare word": ("a = \xe9t\xe9", "Quote it"),
    "open string": ('a = "b', "Quote it"),
    "endless number": ("a = " + "9" * 5000, "thousands of digits"),
    "endless hexadecimal": ("a = [0x" + "f" * 5000 + "]", "thousands of digits"),
    "endless lists": ("a = " + "[" * 5000, "is not valid TOML"),
}


def read(tmp_path, text):
    (tmp_path / "a.toml").write_bytes(text.encode())
    return read_toml(tmp_path / "a.toml", "Quote it.")


def test_files_from_windows_may_be_joined(tmp_path):
    assert read(tmp_path, "\ufeffa = 1\r\n\ufeffb = 2\r\n") == {"a": 1, "b": 2}


@pytest.mark.parametrize("form", REFUSED)
def test_a_fault_is_named(tmp_path, form):
    text, words = REFUSED[form]
    with pytest.raises(BadInput, match=words):
        read(tmp_path, text)


def test_dots_in_strings_comments_and_numbers_are_no_parts_of_a_key(tmp_path):
    dots, quotes = "a." * 50, ("'", '"', "'''", '"""')
    lines = [f"k{n} = {quote}#{dots}{quote} # {dots}" for n, quote in enumerate(quotes)]
    lines += [f'escaped = "\\"{dots}"', f"numbers = [{'0.5, ' * 50}]"]
    assert len(read(tmp_path, "\n".join(lines))) == 6
