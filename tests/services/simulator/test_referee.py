"""The referee must notice each broken rule, or its verdicts on the simulator mean nothing."""

import pytest

from tests.support.policy.referee import judge

FILES = {
    "cluster.toml": '[[hosts]]\nname = "h"\ncount = 2\ngpus = 2\n[budgets]\na = 1\n',
    "trace.csv": """job,submit,budget,user,gpus,duration,min_runtime,patience
x,0,a,u,2,300,100,
y,50,a,u,4,60,100,90
""",
    "runs.csv": """job,run,host,gpus,start,notice,end,outcome
x,1,h-1,0 1,0,100,110,preempted
y,1,h-1,0 1,110,,170,finished
y,1,h-2,0 1,110,,170,finished
x,2,h-2,0 1,170,,375,finished
""",
    "promises.csv": "job,made,start_by\ny,50,110\n",
}


def complaints(folder, old="", new=""):
    for name, text in FILES.items():
        (folder / name).write_text(text.replace(old, new))
    files = (folder / name for name in ("cluster.toml", "trace.csv", "runs.csv"))
    return " ".join(judge(*files, stop_delay=10, restart_cost=5)["examples"])


def test_a_sound_schedule_passes(tmp_path):
    assert complaints(tmp_path) == ""


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("2,300,100", "2,300,101", "inside its minimum runtime"),
        ("100,110,preempted", "100,105,preempted", "stop delay"),
        ("170,,375", "160,,365", "both held GPU"),
        ("170,,375", "170,,370", "did 295.0 s of work"),
        ("y,1,h-2,0 1,110", "y,1,h-2,0 1,111", "did not run together"),
        ("y,1,h-2,0 1", "y,1,h-2,0", "held 3 GPUs"),
        ("x,2,h-2,0 1", "x,2,h-2,1 2", "has no GPU 2"),
        ("x,2,h-2,0 1,170,,375,finished\n", "", "never finished"),
        ("x,0,a", "x,1,a", "before it was ready"),
        ("100,90", "100,59", "after it was withdrawn"),
        ("y,50,110", "y,50,109", "as promised"),
    ],
)
def test_a_broken_rule_is_noticed(tmp_path, old, new, complaint):
    assert complaint in complaints(tmp_path, old, new)
