"""Each command really prints the type that its record is taken from."""

import json
from pathlib import Path

import msgspec

from tenure.services.cli.main import main
from tests.surface.commands import every_parser
from tests.surface.live import http
from tests.surface.outputs import OUTPUTS

FILES = {
    "people.csv": "user,budgets\nann,lab\n",
    "usage.csv": "budget,user,hours_ago,gpu_hours\nlab,bob,1,2\n",
    "dump.txt": "JobID|User|Submit|Start|End|AllocTRES\n"
    "1|ann|2024-03-01T09:00:00|2024-03-01T09:05:00|2024-03-01T10:00:00|gres/gpu=8,node=1\n",
    "log.swf": "1 10 5 100 6 -1 -1 6 600 -1 1 3 1 -1 2 -1 -1 -1\n",
    "predictions.toml": '[[prediction]]\npolicy = "fifo"\njobs = 1000\nseeds = 1\n'
    "mean_jct = [0, 1e9]",
}


def test_every_command_with_json_is_listed():
    with_json = {each.prog for each in every_parser() if "--json" in each._option_string_actions}
    assert with_json == {f"tenure {command.partition(' --')[0]}" for command, *_ in OUTPUTS}


def test_each_prints_its_type_with_no_field_more_or_less(cluster, empty_home, monkeypatch, capfd):
    monkeypatch.chdir(cluster.folder)
    for name, text in FILES.items():
        Path(name).write_text(text)
    http(cluster, "/v1/agent/old/join", b'{"name": "old", "gpus": 0, "cpus": 1}')
    earlier = {}
    for command, rest, kind in OUTPUTS:
        home = empty_home if command == "audit import" else cluster.home
        monkeypatch.setenv("TENURE_HOME", str(home))
        flags, dashes, program = f"{command} {rest}".format_map(earlier).partition(" -- ")
        code = main(f"{flags} --json{dashes}{program}".split())
        out, err = capfd.readouterr()
        assert code == 0 or command == "doctor", f"{command}: {err}"
        printed = json.loads(out.splitlines()[0] if command == "decisions" else out)
        assert printed or command == "shell", command
        typed = msgspec.convert(printed, kind, str_keys=True)
        assert json.loads(msgspec.json.encode(typed)) == printed, command
        if command == "token create":
            earlier["token"] = printed["id"]
        elif command == "stability --predictions":
            earlier["hash"] = printed["hash"]
