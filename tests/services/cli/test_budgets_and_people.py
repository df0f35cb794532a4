"""The commands that manage budgets and people, on a live cluster."""

import csv
import grp
import os
import pwd
import re
import stat
import subprocess

import pytest

from tenure.schemas.errors import BadInput
from tenure.schemas.http.people import PersonEntry
from tenure.services.cli.commands.budgets.people_sources import people_in_groups, read_people
from tests.support.live import TENURE

KNOWN = ("vision", "language/eval", "speech and audio")


def signed_in(lab, folder, secret):
    env = {"TENURE_HOME": str(folder)}
    login = [TENURE, "login", lab.url]
    done = subprocess.run(login, env=lab.env | env, input=secret, text=True, capture_output=True)
    return env, done


def test_a_managers_changes_survive_or_conflict_with_an_applied_file(shared_lab, tmp_path):
    lab, secret = (
        shared_lab,
        shared_lab.client.create_token("lead", role="manager", budgets="language"),
    )
    env, _ = signed_in(lab, tmp_path, secret.secret)

    def budget(words, *more):
        return lab.tenure("budget", *words.split(), *more, env=env)

    budget("create language/new --max-gpus 4 --purpose", "a try")
    budget("set language/new --max-queued 9")
    assert "change 1, from now until" in budget("set language/eval --weight 9 --until 7d").stdout
    assert (
        "overrides this one"
        in budget("set language/eval --weight 4 --reason", "more \x1b[2J").stderr
    )
    table = lab.tenure("budgets").stdout
    rows = r"eval .* 9 .*weight 4 again at .*\n +new .*0/4 GPUs, 0/9 queued +a try"
    assert re.search(rows, table)
    assert re.search(r"1 +in force .* lead +give language/eval weight 9", budget("changes").stdout)
    budget("call-off 1")
    assert re.search(r"lead +give language/eval weight 4 \(more \\x1b", budget("history").stdout)
    assert "give language/eval weight 4, by lead: more" in lab.tenure("decisions").stdout

    file = tmp_path / "edited.toml"
    text = lab.config_file.read_text().replace('"vision" = 1', '"vision" = 2')
    file.write_text(text)
    shown = lab.tenure("apply", file, "--dry-run").stdout
    assert "- vision = 1\n+ vision = 2\n" in shown and "keeps language/eval" in shown
    assert "--yes" in lab.refusal("apply", file)

    file.write_text(text.replace('"language/eval" = 1', '"language/eval" = 6'))
    refused = lab.tenure("apply", file, "--yes", check=False)
    assert re.search(r'CONFLICT language/eval: .*weight 4 \(by lead at .*"more', refused.stdout)
    assert "--overrule" in refused.stderr
    lab.tenure("apply", file, "--yes", "--overrule")
    weights = {each.name: each.weight for each in lab.client.budgets()}
    assert (weights["vision"], weights["language/eval"], weights["language/new"]) == (2, 6, 1)
    assert "nothing new" in lab.tenure("apply", file).stdout
    file.write_text("")
    assert "is empty" in lab.refusal("apply", file, "--yes", "--exact")
    lab.tenure("audit", "verify")


def test_the_actions_of_token_and_people_accept_flags_that_are_cut_short(shared_lab):
    assert shared_lab.tenure("token", "list", "--js").stdout.startswith("[")
    assert shared_lab.tenure("people", "list", "--bud", "vision").stdout.startswith("USER")


def test_someone_is_imported_logs_in_and_is_removed(shared_lab, tmp_path):
    lab, file, tokens = shared_lab, tmp_path / "people.csv", tmp_path / "tokens.csv"
    file.write_text("user,budgets\nann,vision\n=bo,vision\n")
    bring = "people", "import", file, "--tokens", tokens
    assert "Would import 2 new" in lab.tenure(*bring, "--dry-run").stdout
    lab.tenure(*bring)
    secrets = dict(csv.reader(tokens.read_text().splitlines()))
    assert list(secrets) == ["user", "ann", "'=bo"]
    assert "exists" in lab.refusal(*bring)

    home = tmp_path / "home"
    assert signed_in(lab, home, "tenure_wrong")[1].returncode == 1 and not home.exists()
    assert "cluster's own home" in signed_in(lab, lab.home, secrets["ann"])[1].stderr
    env, done = signed_in(lab, home, secrets["ann"])
    assert "You are ann (researcher)" in done.stdout
    assert {stat.S_IMODE(each.stat().st_mode) for each in (tokens, home / "token")} == {0o600}
    lab.submit("--hold", "--", "true", env=env)
    removed = lab.tenure("people", "remove", "ann", "--jobs", "cancel").stdout
    assert removed == "ann is removed, 1 token revoked, 1 job cancelled.\n"
    assert "revoked" in lab.refusal("jobs", env=env)
    lab.tenure("logout", "--revoke", env=env)
    assert list(home.iterdir()) == []


def test_a_spreadsheet_is_read_as_people_save_it(tmp_path):
    (file := tmp_path / "people.csv").write_text(
        "Our lab\r\n\r\nFull name;Username;Budget;Default budget;Account\r\n"
        'A. N.; ann ;"vision; language/eval";language/eval;u1\r\n;ann;speech and audio\r\n;;\r\n',
        encoding="utf-16",
    )
    assert read_people(file, KNOWN) == [PersonEntry("ann", "u1", KNOWN, (), "language/eval")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("ann,vison,", "line 2: .*Did you mean vision"),
        ("ann,vision,u1\nann,,u2", "line 3: ann has u1 and u2 for account"),
        (",vision,", "line 2: user is empty"),
        ("ann,vision,\nTotal: 1", "line 3: 'Total: 1' has no budget"),
        ("# ann,vision,", "line 2: comments are not allowed"),
        ("", "lists nobody"),
    ],
)
def test_a_faulty_row_is_named(tmp_path, rows, message):
    (file := tmp_path / "people.csv").write_text(f"user,budgets,account\n{rows}\n")
    with pytest.raises(BadInput, match=message):
        read_people(file, KNOWN)


def test_a_unix_group_includes_those_whose_first_group_it_is():
    me = pwd.getpwuid(os.geteuid())
    people = people_in_groups([f"{grp.getgrgid(me.pw_gid).gr_name}=vision"], KNOWN)
    assert PersonEntry(me.pw_name, budgets=("vision",)) in people
    with pytest.raises(BadInput, match="no group"):
        people_in_groups(["no-such-group=vision"], KNOWN)
