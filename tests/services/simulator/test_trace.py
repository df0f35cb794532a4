import pytest

from tenure.schemas.errors import BadInput
from tenure.schemas.system.column_names import ColumnNames, parse_column_names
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
    "a fence of code": f"```csv\n{CLEAN}```",
    "blank rows": CLEAN.replace("\n", "\n\n,,,,,,,\n  \n"),
    "unsorted": HEADER + "".join(reversed(ROWS)),
    "short rows": CLEAN.replace(",\n", "\n"),
    "thousands": CLEAN.replace("3600", '"3,600"'),
    "thousands by spaces": CLEAN.replace("3600", "3\u202f600"),
    "thousands by points": CLEAN.replace(",", ";").replace(".", ",").replace("3600", "3.600"),
    "totals": CLEAN + "Total,,,,24.25,91.125,,\n,,Grand total:,,24.25\n",
    "other spellings": CLEAN.replace(",8,90,", ",8.0,9E1,").replace("3600,", "+3600,inf"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, columns=None):
        path = tmp_path / "trace.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_trace(path, parse_column_names(columns) if columns else ColumnNames())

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
        ('x,0,a,u,1,"1,03,600",1,', "duration is '1,03,600'"),
        ("x,2026-03-01 14:30,a,u,1,1,1,", "submit has both dates and seconds"),
        ("x,01/03/2026 14:30,a,u,1,1,1,", "or a time as 2026-03-01 14:30:00"),
        ('"x,0,a,u,1,1,1,\ny,0,a,u,1,1,1,', "Close every quote"),
    ],
)
def test_a_bad_row_is_named_with_its_line_and_cause(read, row, message):
    with pytest.raises(BadInput, match=r"trace\.csv, line 6: ") as error:
        read(CLEAN + "\n" + row + "\n")
    assert message in str(error.value)


def with_durations(*durations, delimiter=";"):
    rows = (f'j{n}.5;0;a;u;1;"{each}";1;\n' for n, each in enumerate(durations))
    return (HEADER.replace(",", ";") + "".join(rows)).replace(";", delimiter)


@pytest.mark.parametrize(
    ("durations", "seconds"),
    [
        (("1,125", "0.5"), [1125, 0.5]),
        (("1,125", "0,5"), [1.125, 0.5]),
        (("1.125", "0,5"), [1125, 0.5]),
        (("1,125", "1,000,000"), [1125, 1e6]),
        (("1.125", "1.000,5"), [1125, 1000.5]),
        (("900", "1,125", "3,600"), [900, 1125, 3600]),
        (("3.600", "900"), [3600, 900]),
    ],
)
def test_other_numbers_show_whether_a_mark_is_for_thousands(read, durations, seconds):
    assert [job.duration / 1000 for job in read(with_durations(*durations))] == seconds


@pytest.mark.parametrize(
    "durations", [("3,600",), ("3.600", "7.200"), ("1,125", "900"), ("1,125", "0.5", "0,5")]
)
def test_a_mark_is_never_guessed(read, durations):
    with pytest.raises(BadInput, match=r"line 2: duration .* may mark thousands or a fraction"):
        read(with_durations(*durations))


def test_between_commas_a_point_is_a_decimal_point(read):
    assert read(with_durations("3.600", "900", delimiter=","))[0].duration == 3600


def test_a_job_may_be_called_total(read):
    assert read(HEADER + "total,0,a,u,1,1,1,\n")[0].name == "total"


def test_a_flag_names_the_columns_of_a_file_with_no_header(read):
    assert read("May\n" + "".join(ROWS), HEADER) == read(CLEAN, HEADER) == JOBS
    with pytest.raises(BadInput, match="line 2: gpus"):
        read(ROWS[0] + "x,0,a,u,many,1,1,\n", HEADER)


FOREIGN = """\
Job ID,user,GPU count,memory,queued_at,duration,run_s
7,u1,8,lots,2026-03-01 10:00:00,?,60
8,u2,1,some,2026-03-01T11:00:30+01:00,?,5
"""
MAPPING = "job=Job ID,budget=user,gpus=gpu_count,submit=queued_at,duration=run_s,min_runtime=600"


def test_a_flag_maps_another_labs_columns(read):
    assert read(FOREIGN, f"{MAPPING},memory=") == [
        TraceJob("7", 1_772_359_200_000, "u1", "u1", 8, 60_000, 600_000),
        TraceJob("8", 1_772_359_230_000, "u2", "u2", 1, 5000, 600_000),
    ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (None, "map them: --columns job=YOURS"),
        (MAPPING.replace("gpus=gpu_count,", ""), "lacks gpus.*add --columns gpus=YOURS"),
        (MAPPING.replace("gpu_count", "cards"), "names 'cards', but the header has job_id, user"),
        ("gpu_count=gpus", "'gpu_count' is not a column that is read"),
        ("job,gpus=gpu_count", "does not name columns"),
        ("job=a,job=b", "does not name columns"),
        (HEADER.strip() + ",x" * 9, "no line near the top has that many cells"),
    ],
)
def test_columns_that_do_not_fit_are_refused(read, columns, message):
    with pytest.raises(BadInput, match=message):
        read(FOREIGN, columns)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (CLEAN + "x,8,a,u,1,1,36", "may be cut short inside '36'"),
        (CLEAN + "x,8,A,u,1,1,1,\n", "the budgets 'A' and 'a' differ only by case"),
        (CLEAN + "Total,,,,24.25,,,\n", "line 5 is left out, as a row of totals"),
        (HEADER + "x,45352.5,a,u,1,1,1,\ny,45360.25,a,u,1,1,1,\n", "serial dates"),
    ],
)
def test_what_may_be_a_mistake_is_warned_of(read, caplog, content, warning):
    read(CLEAN.rstrip())
    assert not caplog.text
    read(content)
    assert warning in caplog.text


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
