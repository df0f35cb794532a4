import gzip

import pytest

LOG = """\
; UnixStartTime: 1000000000
; MaxNodes: 4
; MaxProcs: 16
1  10  5 100  6 -1 -1  6 600 -1 1  3  1 -1  2 -1 -1 -1
2  20 -1  50 -1 -1 -1  2  -1 -1 1 -1  2 -1  2 -1 -1 -1
3  30  0  -1  1 -1 -1  1  -1 -1 5  3  1 -1  2 -1 -1 -1
1  10  5  40  6 -1 -1  6 600 -1 2  3  1 -1  2 -1 -1 -1
"""


def test_processors_stand_for_gpus_on_the_machine_of_the_header(importer):
    imported = importer("swf", gzip.compress(LOG.encode()))
    assert importer.files()["trace.csv"].splitlines()[1:] == [
        "1,0,group1,user3,8,100,600,",
        "2,10,group2,unknown,2,50,3600,",
    ]
    assert importer.column("start", "history.csv") == {"1": "5"}
    assert importer.cluster()["hosts"] == [{"name": "gpu", "count": 4, "gpus": 4}]
    assert imported["start"] == 1_000_000_010
    assert [each["first"] for each in imported["skipped"]] == ["line 6", "line 7"]
    importer.assert_simulates()


def test_with_no_header_the_machine_is_as_large_as_it_was_ever_used(importer):
    imported = importer("swf", LOG.split("16\n")[1], "--budget-by", "queue")
    assert (imported["hosts"], imported["gpus"]) == (8, 8)
    assert importer.cluster()["budgets"] == {"queue2": 100}


def test_another_format_is_refused_with_its_line(importer):
    assert "line 8: the line has 3 fields" in importer.refusal("swf", LOG + "4 40 0\n")
    assert "line 4: a field is not a number" in importer.refusal("swf", LOG.replace("600", "1h"))


def test_a_log_with_no_waits_shows_none_as_real(importer):
    importer("swf", LOG.replace("10  5", "10 -1"))
    importer.assert_simulates()
    assert "as it happened" not in (importer.folder / "out/report.html").read_text()


def test_a_job_wider_than_the_count_of_nodes_shows_that_they_are_not_processors(importer):
    assert importer("swf", LOG.replace("; MaxProcs: 16\n", ""))["gpus"] == 8
    assert importer.column("gpus") == {"1": "6", "2": "2"}


@pytest.mark.parametrize("count", ["1,024", "1 024", "1.024e3", "1" * 11])
def test_a_count_in_the_header_is_never_read_in_part(importer, count):
    refusal = importer.refusal("swf", LOG.replace("MaxProcs: 16", f"MaxProcs: {count}"))
    assert f"line 3: MaxProcs is '{count}'" in refusal


@pytest.mark.parametrize("user", ["inf", "nan", "1e300"])
def test_an_id_out_of_range_is_refused(importer, user):
    refusal = importer.refusal("swf", LOG.replace("1  3  1", f"1 {user} 1"))
    assert "line 4: a status or an id is out of range" in refusal


def test_logs_from_windows_may_be_joined(importer):
    assert importer("swf", f"\ufeff{LOG}\ufeff; April\n")["jobs"] == 2
