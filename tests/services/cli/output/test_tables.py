import pytest

from tenure.schemas.wording import printable
from tenure.services.cli.output import tables

LONG = "waits for 16 GPUs, which are reserved for it on h100-4 and on h100-9 until it starts"


@pytest.fixture
def printed(capsys, monkeypatch):
    def print_at(columns, headings, *rows):
        monkeypatch.setattr(tables, "terminal_columns", lambda: columns)
        tables.print_table(headings, rows)
        return capsys.readouterr().out.splitlines()

    return print_at


def test_controls_are_spelled_out_and_other_text_is_kept():
    assert printable("\x1b[2J\n\x9b\u202e") == r"\x1b[2J\n\x9b\u202e"
    assert printable("[bold]café 学習[/]") == "[bold]café 学習[/]"


def test_columns_line_up_around_wide_characters(printed):
    assert printed(None, (">ID", "NAME", "STATE"), (7, "学習", "a"), (1234, None, "b")) == [
        "  ID  NAME  STATE",
        "   7  学習  a",
        "1234  -     b",
    ]


def test_in_a_pipe_a_row_is_one_line_and_whole(printed):
    assert printed(None, ("NAME", "REASON"), ("n" * 90, LONG))[1:] == [f"{'n' * 90}  {LONG}"]


@pytest.mark.parametrize("wide_columns", [0, 1, 2])
def test_a_terminal_is_not_overrun_and_the_last_column_is_whole(printed, wide_columns):
    headings = (">ID", *["NAME"] * wide_columns, "REASON")
    lines = printed(80, headings, (1, *["sweep-" + "x" * 60 + "-seed-7"] * wide_columns, LONG))
    assert max(map(len, lines)) <= 80
    assert " ".join(" ".join(lines).split()).endswith(LONG)
    assert lines[1].count("-seed-7") == wide_columns


def test_many_wide_columns_are_narrowed_to_fit(printed):
    lines = printed(80, (*"ABCDE", "REASON"), (*["w" * 40] * 5, LONG))
    assert max(map(len, lines)) <= 80
