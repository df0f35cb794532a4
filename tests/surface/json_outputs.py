"""Runs every command that takes `--json`, and lists the fields that it prints."""

import io
import json
import os
import sys
from contextlib import chdir, redirect_stdout
from unittest.mock import patch

from tenure.services.cli.main import main

FILES = {
    "serve.sh": f"exec {sys.executable} -m http.server --bind 127.0.0.1 $TENURE_PORT_WEB",
    "people.csv": "user,budgets\nann,lab\n",
    "usage.csv": "budget,user,hours_ago,gpu_hours\nlab,bob,1,2\n",
    "dump.txt": "JobID|User|Submit|Start|End|AllocTRES\n"
    "1|ann|2024-03-01T09:00:00|2024-03-01T09:05:00|2024-03-01T10:00:00|gres/gpu=8,node=1\n",
    "log.swf": "1 10 5 100 6 -1 -1 6 600 -1 1 3 1 -1 2 -1 -1 -1\n",
    "claims.toml": '[[prediction]]\npolicy = "fifo"\njobs = 1000\nseeds = 1\nmean_jct = [0, 1e9]',
}

# Each command, with the arguments that it is run with. Later ones rely on earlier ones.
COMMANDS = [
    ("submit", "--hold --gpus 8 -- true"),
    ("submit", "--gpus 1 -- sleep 1000"),
    ("submit --dry-run", "-- true"),
    ("jobs", ""),
    ("why", "1"),
    ("change", "1 --gpus 1"),
    ("hold", "1"),
    ("release", "1"),
    ("wait", "1"),
    ("job", "1"),
    ("fetch", "1 results"),
    ("rerun", "1 --hold"),
    ("requeue", "2"),
    ("cancel", "2"),
    ("submit", "--gpus 1 --endpoint web -- sh serve.sh"),
    ("endpoint", "4 --timeout 1m"),
    ("submit", "--snapshot --folder code --hold -- true"),
    ("snapshot list", ""),
    ("cancel", "5"),
    ("snapshot delete", "{snapshot list[id]}"),
    ("secret set", "KEY"),
    ("secret list", ""),
    ("key add", ""),
    ("key rotate", ""),
    ("key reencrypt", ""),
    ("key list", ""),
    ("secret remove", "KEY"),
    ("notify set", "--on failed"),
    ("notify", ""),
    ("notify off", ""),
    ("shell", "--list"),
    ("budgets", ""),
    ("budget create", "b"),
    ("budget move", "b c"),
    ("budget close", "c --start 2h"),
    ("budget reopen", "c"),
    ("budget set", "c --weight 2"),
    ("people import", "people.csv"),
    ("budget add", "c ann"),
    ("budget remove", "c ann"),
    ("budget changes", ""),
    ("budget history", ""),
    ("budget call-off", "1"),
    ("people list", ""),
    ("token create", "ann"),
    ("token list", ""),
    ("token renew", ""),
    ("token revoke", "{token create[id]}"),
    ("people remove", "ann"),
    ("seed", "usage.csv --pool default"),
    ("usage", "--job 1"),
    ("report", "--interval 1h"),
    ("hosts", ""),
    ("pools", ""),
    ("drain", "old"),
    ("undrain", "old"),
    ("reclaim", "old --notice 0"),
    ("hosts remove", "old"),
    ("decisions", ""),
    ("doctor", ""),
    ("audit verify", ""),
    ("audit at", "now"),
    ("audit job", "1"),
    ("audit export", "archive"),
    ("audit import", "archive"),
    ("import journal", "archive --out from-journal"),
    ("import sacct", "dump.txt --out from-sacct"),
    ("import swf", "log.swf --out lab"),
    ("simulate", "lab/cluster.toml lab/trace.csv --out one"),
    ("compare", "lab/cluster.toml lab/trace.csv --out all --parallel 1"),
    ("stability", "--policy fifo --jobs 1000 --seeds 1 --parallel 1"),
    ("stability --predictions", "claims.toml"),
    (
        "stability --hash",
        "{stability --predictions[hash]} --predictions claims.toml --parallel 1",
    ),
]


def json_outputs(cluster):
    (cluster.folder / "code").mkdir()
    for name, text in FILES.items():
        (cluster.folder / name).write_text(text)
    earlier = {}
    for command, rest in COMMANDS:
        home = cluster.folder / "restored" if command == "audit import" else cluster.home
        flags, dashes, program = f"{command} {rest}".format_map(earlier).partition(" -- ")
        is_own = command == "token renew"
        token = {"TENURE_TOKEN": earlier["token create"]["secret"]} if is_own else {}
        with (
            chdir(cluster.folder),
            patch.dict(os.environ, token, TENURE_HOME=str(home)),
            patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"typed"))),
            redirect_stdout(io.TextIOWrapper(io.BytesIO())) as out,
        ):
            assert main(f"{flags} --json{dashes}{program}".split()) == 0 or command == "doctor"
        out.seek(0)
        printed = json.loads(out.readline() if command == "decisions" else out.read())
        assert printed or command == "shell", command
        first = next(iter(printed), {}) if isinstance(printed, list) else printed
        earlier[command] = first
        yield f"tenure {command} --json", first
