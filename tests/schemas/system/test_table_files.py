"""Finding the header and the rows. The tests of traces and of Slurm dumps cover the cells."""

import pytest

from tenure.schemas.errors import BadInput
from tenure.schemas.system.table_files import TableFile

CLEAN = "user,budgets,unix_account\nu1,a,x\nuser,budgets,\n"
ROWS = [["u1", "a", "x"], ["user", "budgets", ""]]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "table").write_text(text, encoding="utf-8")
        return list(TableFile(tmp_path / "table", ("user", "budgets"), ("unix_account",)))

    return read


@pytest.mark.parametrize("title", ["", "Budgets\n", "User,,\n", "Budgets,2026\n"])
def test_a_title_that_names_one_column_is_not_the_header(read, title):
    assert read(title + CLEAN) == ROWS


@pytest.mark.parametrize("name", ["Unix Account", "UnixAccount", "unix-account"])
def test_the_words_of_a_column_may_be_joined_in_any_way(read, name):
    assert read(CLEAN.replace("unix_account", name)) == ROWS


def test_a_quoted_cell_may_follow_a_space(read):
    assert read('user, budgets\nu1, "a,b"\n') == [["u1", "a,b", ""]]


def test_files_with_the_same_header_may_be_joined(read):
    assert read(CLEAN + "\ufeff" + CLEAN) == ROWS * 2


def test_joined_files_whose_columns_are_in_another_order_are_refused(read):
    with pytest.raises(BadInput, match="line 4: this header differs from that on line 1"):
        read(CLEAN + "budgets,user,unix_account\na,u2,y\n")
