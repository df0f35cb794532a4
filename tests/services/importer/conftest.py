import csv
import json
import os
import time
import tomllib

import pytest

from tenure.services.cli.main import main


class Importer:
    """Runs `tenure import` in this process, into the folder `lab`, and reads what it wrote."""

    def __init__(self, folder, capsys):
        self.folder, self.out, self._capsys = folder, folder / "lab", capsys

    def __call__(self, source, content, *flags):
        return json.loads(self.output(source, content, *flags, "--json"))

    def output(self, source, content, *flags):
        code, output = self._run(source, content, flags)
        assert code == 0, output.err
        return output.out

    def refusal(self, source, content, *flags):
        code, output = self._run(source, content, flags)
        assert code == 1, output.out
        return output.err

    def rows(self, name):
        with (self.out / name).open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def column(self, column, name="trace.csv"):
        return {row["job"]: row[column] for row in self.rows(name)}

    def cluster(self):
        return tomllib.loads((self.out / "cluster.toml").read_text(encoding="utf-8"))

    def files(self):
        return {path.name: path.read_text(encoding="utf-8") for path in self.out.iterdir()}

    def assert_simulates(self):
        assert main(["simulate", "lab/cluster.toml", "lab/trace.csv", "--out", "out"]) == 0
        self._capsys.readouterr()
        assert not json.loads((self.folder / "out/summary.json").read_text())["refused"]
        ran = {row["job"] for row in self.rows("../out/runs.csv")}
        assert ran == set(self.column("job"))

    def _run(self, source, content, flags):
        if content is not None:
            data = content.encode() if isinstance(content, str) else content
            (self.folder / "dump").write_bytes(data)
        file = [] if content is None else ["dump"]
        code = main(["import", source, *file, "--out", "lab", *map(str, flags)])
        return code, self._capsys.readouterr()


@pytest.fixture
def importer(tmp_path, capsys):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("TENURE_")]:
            patch.delenv(name)
        patch.setenv("TENURE_HOME", str(tmp_path / "home"))
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        patch.chdir(tmp_path)
        time.tzset()
        yield Importer(tmp_path, capsys)
    time.tzset()
