"""The files that a simulation writes. The fields of summary.json are those of `simulate --json`."""

import io
from contextlib import redirect_stdout

from tenure.services.cli.main import main
from tests.support.live import pretend_config

TRACE = "job,submit,budget,user,gpus,duration,min_runtime\na,0,lab,ann,8,60,60\n"


def describe(folder):
    cluster, trace, out = folder / "cluster.toml", folder / "trace.csv", folder / "out"
    cluster.write_text(pretend_config())
    trace.write_text(TRACE)
    with redirect_stdout(io.TextIOWrapper(io.BytesIO())) as printed:
        assert main(["simulate", str(cluster), str(trace), "--out", str(out), "--json"]) == 0
    printed.seek(0)
    if printed.read() == (out / "summary.json").read_text():
        yield "summary.json holds what `tenure simulate --json` prints"
    for path in sorted(out.iterdir()):
        yield f"tenure simulate writes {path.name}"
        if path.suffix == ".csv":
            columns = path.read_text().splitlines()[0].split(",")
            yield from (f"{path.name}: column {n} is {name}" for n, name in enumerate(columns, 1))
