import csv
import json

import pytest

from tenure.services.cli.main import main

HEADER = "job,submit,budget,user,gpus,duration,min_runtime"


class Site:
    """Runs `tenure simulate` in this process, in an empty folder, and reads what it wrote."""

    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys

    def __call__(self, cluster, jobs, *flags, columns="", faults=None, command="simulate", code=0):
        """A job is `submit,budget,gpus,duration` and then `columns`. It is safe for an hour."""
        rows = [f"{HEADER},{columns}"]
        for number, job in enumerate(jobs, 1):
            submit, budget, gpus, duration, *more = job.split(",", 4)
            rows.append(
                ",".join([f"j{number}", submit, budget, "u", gpus, duration, "3600", *more])
            )
        (self.folder / "cluster.toml").write_text(cluster)
        (self.folder / "trace.csv").write_text("\n".join(rows))
        if faults:
            header = "host,start,repair,kind,notice,count"
            (self.folder / "faults.csv").write_text("\n".join([header, *faults]))
            flags += ("--faults", "faults.csv")
        ended = main([command, "cluster.toml", "trace.csv", "--out", "out", *flags])
        self.output = "".join(self._capsys.readouterr())
        assert ended == code, self.output
        summary = self.folder / "out/summary.json"
        return json.loads(summary.read_text()) if summary.exists() else None

    def runs(self, columns="job host start notice end outcome"):
        with (self.folder / "out/runs.csv").open() as file:
            return [" ".join(r[c] or "-" for c in columns.split()) for r in csv.DictReader(file)]

    def page(self):
        return (self.folder / "out/report.html").read_text()


@pytest.fixture
def site(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Site(tmp_path, capsys)
