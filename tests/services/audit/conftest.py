import json
import os

import pytest

from tenure.schemas.units import SECOND
from tenure.services.cli.main import main
from tests.support.policy.random_lab import RandomLab
from tests.support.storage.journals import store_in_home


class Audit:
    """Runs `tenure audit` in this process, in a folder of its own, on the home `home`."""

    def __init__(self, folder, monkeypatch, capsys):
        self._folder, self._monkeypatch, self._capsys = folder, monkeypatch, capsys
        for name in [name for name in os.environ if name.startswith("TENURE_")]:
            monkeypatch.delenv(name)
        monkeypatch.chdir(folder)
        self.use("home")

    def use(self, home):
        self.home = self._folder / home
        self._monkeypatch.setenv("TENURE_HOME", str(self.home))

    def store(self, steps):
        store_in_home(self.home, steps)

    def __call__(self, *arguments):
        code, output = self._run(arguments)
        assert code == 0, output.err
        return output.out

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def refusal(self, *arguments):
        code, output = self._run(arguments)
        assert code != 0, output.out
        return output.err

    def _run(self, arguments):
        try:
            code = main(["audit", *map(str, arguments)])
        except SystemExit as refused:
            code = refused.code
        return code, self._capsys.readouterr()


@pytest.fixture
def audit(tmp_path, monkeypatch, capsys):
    return Audit(tmp_path, monkeypatch, capsys)


@pytest.fixture
def past_lab():
    """Its times are all in the past, as `audit at` wants."""
    lab = RandomLab(seed=1)
    lab.now = 1_700_000_000 * SECOND
    return lab
