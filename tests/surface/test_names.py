"""A program that follows a release's manual still finds every name that it uses."""

from tests.surface.json_outputs import COMMANDS
from tests.surface.names import RECORDED, commands, public_names


def test_no_name_of_a_release_is_gone(tmp_path):
    today = public_names(tmp_path)
    lines = [line for file in RECORDED.iterdir() for line in file.read_text().splitlines()]
    assert lines
    gone = []
    for subject, _, names in (line.partition(":") for line in lines):
        if subject not in today:
            gone.append(subject)
        elif missing := set(filter(None, names.strip().split(", "))) - today[subject]:
            gone.append(f"{subject}: {', '.join(sorted(missing))}")
    assert gone == [], "Put these back, or edit the record and give the changelog a step to take."


def test_every_command_that_takes_json_is_run():
    with_json = {each.prog for each in commands() if "--json" in each._option_string_actions}
    with_json.remove("tenure notify test")  # It needs a mail server.
    with_json.remove("tenure accept")  # It needs a GPU.
    with_json.remove("tenure token rotate")  # It needs an agent that used a join token.
    assert with_json == {f"tenure {command.partition(' --')[0]}" for command, _ in COMMANDS}
