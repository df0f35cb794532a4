"""Starting each line of a gang's output with its host."""

from tenure.schemas.http.output import OutputChunk
from tenure.services.cli.output.lines import labelled_lines


def labelled(*pieces, times=False):
    chunks = [OutputChunk(1, host, 0, data) for host, data in pieces]
    return b"".join(each.data for each in labelled_lines(chunks, hosts=True, times=times))


def test_no_host_writes_inside_the_line_of_another():
    pieces = ("a", b"lo"), ("b", b"one\ntw"), ("a", b"ss\n\n"), ("b", b"o")
    assert labelled(*pieces) == b"b: one\na: loss\na: \nb: two\n"


def test_a_progress_bar_is_redrawn_and_old_output_has_no_time():
    assert labelled(("a", b"1%\r2%\r\n\xff\n"), times=True) == b"- a: 1%\r- a: 2%\r\n- a: \xff\n"
