import pytest

from tenure.schemas.errors import BadInput
from tenure.services.simulator.trace import TraceJob, read_trace

HEADER = "job,submit,budget,user,gpus,duration,min_runtime,patience\n"
ROWS = ["j9,-1.5,a,a0,0.25,1.125,3600,\n", "j10,-1.5,a,a1,8,90,0,60\n", "j11,7,b,b0,16,0,1,\n"]
CLEAN = HEADER + "".join(ROWS)
JOBS = [
    TraceJob("j9", -1500, "a", "a0", 0.25, 1125, 3_600_000, None),
    TraceJob("j10", -1500, "a", "a1", 8, 90_000, 0, 60_000),
    TraceJob("j11", 7000, "b", "b0", 16, 0, 1000, None),
]


def each_line(change):
    return "".join(",".join(change(line.split(","))) + "\n" for line in CLEAN.splitlines())


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "mark": "\ufeff" + CLEAN,
    "mark at a seam": CLEAN.replace("j10", "\ufeffj10"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": each_line(lambda cells: [f'"{c}"'.replace(".", ",") for c in cells]),
    "spaces after commas": CLEAN.replace(",", ", "),
    "headers for people": HEADER.title().replace("_", " ").replace(",", " , ") + "".join(ROWS),
    "reordered": each_line(reversed),
    "extra columns": each_line(lambda cells: ["note", *cells, ""]),
    "titles": 'sep=,\nJobs of May, "by user\n\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,,,,,\n  \n"),
    "unsorted": HEADER + "".join(reversed(ROWS)),
    "short rows": CLEAN.replace(",\n", "\n"),
    "other spellings": CLEAN.replace(",8,90,", ",8.0,9E1,").replace("3600,", "+3600,inf"),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "trace.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_trace(path)

    return read


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_any_form_with_one_meaning_gives_the_same_jobs(read, form):
    assert read(SAME_AS_CLEAN[form]) == JOBS


def test_patience_may_be_absent(read):
    assert [job.patience for job in read(each_line(lambda cells: cells[:-1]))] == [None] * 3


def test_a_sorted_file_settles_its_own_ties(read):
    jobs = read(HEADER + "z,0,a,u,1,1,1,\nb,0,a,u,1,1,1,\n")
    assert [job.name for job in jobs] == ["z", "b"]


def test_a_tiny_minimum_runtime_does_not_make_a_job_unallocated(read):
    assert read(HEADER + "j,0,a,u,1,1,0.0001,\n")[0].min_runtime == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("x,soon,a,u,1,1,1,", "submit is 'soon'. Write a plain number of seconds"),
        ("x,1700000000000,a,u,1,1,1,", "submit is 1700000000000. Use"),
        ("x,9000000000,a,u,1,1,1,", "over 100 years after that on line 2"),
        ("x,0,a,u,1,-5,1,", "duration is -5. Use 0 to"),
        ("x,0,a,u,1,nan,1,", "duration is nan"),
        ("x,0,a,u,-1,1,1,", "gpus is -1"),
        ("x,0,a,u,1,1,1h,", "min_runtime is '1h'"),
        ("x,0,a,u,1,1", "min_runtime is empty"),
        ("x,0, ,u,1,1,1,", "budget is empty"),
        (",0,a,u,1,1,1,", "job is empty"),
        ("j9,0,a,u,1,1,1,", "job 'j9' is also on line 2"),
        ("x,0,a,u,0,5,100,3600,", "the row has 9 cells and the header 8"),
        ('x,0,a,u,1,"3,600",1,', "may mark thousands or a fraction"),
        ('x,0,a,u,1,"1,003,600",1,', "duration is '1,003,600'"),
        ('"x,0,a,u,1,1,1,\ny,0,a,u,1,1,1,', "Close every quote"),
    ],
)
def test_a_bad_row_is_named_with_its_line_and_cause(read, row, message):
    with pytest.raises(BadInput, match=r"trace\.csv, line 6: ") as error:
        read(CLEAN + "\n" + row + "\n")
    assert message in str(error.value)


def test_a_point_may_mark_thousands_in_a_file_with_decimal_commas(read):
    with pytest.raises(BadInput, match=r"line 2: duration is 3\.600"):
        read(HEADER.replace(",", ";") + "x;0;a;u;1;3.600;1;\ny;0,5;a;u;1;1;1;\n")


def test_lines_are_counted_through_titles_and_names_that_span_lines(read):
    with pytest.raises(BadInput, match="line 5: gpus"):
        read("May\n" + HEADER + '"two\nlines",0,a,u,1,1,1,\nx,0,a,u,many,1,1,\n')


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "there is no header"),
        ("".join(ROWS), "there is no header"),
        (HEADER, "no jobs"),
        (CLEAN.replace("gpus", "gpu"), "line 1: the header lacks gpus"),
        (CLEAN.replace("patience", "Submit"), "line 1: the header has submit twice"),
        (CLEAN.replace("b0", "é").encode("latin-1"), "line 4: this is not UTF-8"),
    ],
)
def test_a_bad_file_is_refused(read, content, message):
    with pytest.raises(BadInput, match=message):
        read(content)


@pytest.mark.parametrize("name", ["patiense", "Patience (s)"])
def test_a_misspelled_optional_column_is_warned_of(read, caplog, name):
    read(SAME_AS_CLEAN["extra columns"])
    assert not caplog.text
    read(CLEAN.replace("patience", name))
    assert "is not read. Did you mean patience?" in caplog.text
