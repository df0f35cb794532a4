"""What roles write to one stream is merged line by line."""

import pytest

from tenure.services.agent.supervisor.output_tee import LineLabels


@pytest.mark.parametrize(
    ("writes", "merged"),
    [
        ([("a", b"1\n2\n"), ("b", b"3\n")], b"[a] 1\n[a] 2\n[b] 3\n"),
        ([("a", b"1"), ("a", b"2\n")], b"[a] 12\n"),
        ([("a", b"1"), ("b", b"2\n"), ("a", b"3\n")], b"[a] 1\n[b] 2\n[a] 3\n"),
        ([("a", b"1"), ("b", b"2"), ("a", b"\n"), ("b", b"\n")], b"[a] 1\n[b] 2\n"),
        ([("a", b"10%\r20%\r\n")], b"[a] 10%\r[a] 20%\r\n"),
    ],
)
def test_each_line_has_one_role(writes, merged):
    labels = LineLabels()
    assert b"".join(labels.add(*each) for each in writes) == merged
