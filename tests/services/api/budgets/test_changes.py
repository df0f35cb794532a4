"""A manager acts inside their own subtree, and never against a change from above."""

import time

import pytest

from tenure.schemas.http.people import Role
from tests.support.api import submission
from tests.support.waiting import until

LATER, MUCH_LATER = 4_000_000_000, 4_100_000_000


def change(verb, budget, **fields):
    return {"verb": verb, "budget": budget, **fields}


async def make(caller, verb, budget, **fields):
    return await caller.post("budgets/changes", change(verb, budget, **fields))


async def refusal(caller, verb, budget, status=403, **fields):
    return await caller.refusal(status, "POST", "budgets/changes", change(verb, budget, **fields))


async def budgets(lab):
    return {each["name"]: each for each in await lab.admin.get("budgets")}


@pytest.fixture
async def lead(lab):
    await lab.caller("ann", Role.RESEARCHER, "language/eval")
    return await lab.caller("lead", Role.MANAGER, "language")


async def test_what_a_subtree_gets_is_decided_above_it(lab, lead):
    await make(lab.admin, "create", "language-2")
    before = await lab.admin.get("config")
    for verb, budget, fields in (
        ("set", "language", {"weight": 9}),
        ("set", "language", {"weight": 9, "pool": "default", "until": LATER}),
        ("set", "language", {"caps": {}}),
        ("set", "vision", {"purpose": "mine"}),
        ("set", "language-2", {"purpose": "mine"}),
        ("create", "mine", {}),
        ("create", "vision/mine", {}),
        ("close", "language", {}),
        ("reopen", "language", {}),
        ("move", "language", {"to": "words"}),
        ("move", "vision", {"to": "language/vision"}),
        ("move", "language/eval", {"to": "eval"}),
        ("add_people", "language", {"managers": ["ann"]}),
        ("add_people", "vision", {"members": ["lead"]}),
        ("remove_people", "language", {"managers": ["lead"]}),
    ):
        assert "lead manages language" in await refusal(lead, verb, budget, **fields)
    assert "no `weight`" in await refusal(lead, "add_people", "language", 400, weight=9)
    assert await lab.admin.get("config") == before


async def test_people_and_history_follow_a_budget_that_moves(lab, lead):
    ann = await lab.caller("ann")
    await make(lead, "create", "language/new", weight=3, purpose="a try", managers=["ann"])
    assert (await ann.get("me"))["may_manage"] == ["language/new"]
    await make(lead, "set", "language/eval", weight=5, reason="a deadline")
    await make(lead, "move", "language/eval", to="language/new/tests")
    assert (await ann.submit())["budget"] == "language/new/tests"
    assert (await ann.get("me"))["may_change"] == ["language/new/tests"]

    past = await ann.get("budgets/history", budget="language/new/tests")
    assert [(each["by"], each["reason"], each["text"]) for each in past] == [
        ("lead", "", "move language/eval to language/new/tests"),
        ("lead", "a deadline", "give language/eval weight 5"),
        ("admin", "", "apply a file that gives language/eval weight 1"),
    ]
    await make(lead, "remove_people", "language/new", members=["ann"], managers=["ann"])
    await ann.refusal(403, "POST", "jobs", submission())
    assert "Did you mean ann?" in await refusal(
        lead, "add_people", "language", 400, members=["anne"]
    )


async def test_a_change_from_above_is_neither_called_off_nor_overridden(lab, lead):
    number = (await make(lab.admin, "set", "language/eval", weight=9, until=LATER))["number"]
    assert "from above" in await lead.refusal(403, "POST", f"budgets/changes/{number}/call-off")
    for verb, budget, fields in (
        ("set", "language/eval", {"weight": 1, "until": MUCH_LATER}),
        ("set", "language/eval", {"weight": 1, "pool": "default"}),
        ("set", "language/pretrain", {"weight": 900}),
        ("create", "language/big", {"weight": 900}),
        ("close", "language/eval", {}),
        ("move", "language/eval", {"to": "language/pretrain/eval"}),
    ):
        assert f"override change {number}" in await refusal(lead, verb, budget, **fields)

    (note,) = (await make(lead, "set", "language/eval", weight=2))["notes"]
    assert f"admin's change {number}" in note
    view = (await budgets(lab))["language/eval"]
    assert (view["weight"], view["lasting_weight"], view["weight_until"]) == (9, 2, LATER)
    await make(lead, "set", "language/pretrain", weight=900, start=LATER + 1)
    await lab.admin.post(f"budgets/changes/{number}/call-off", reason="it is done")
    assert (await budgets(lab))["language/eval"]["weight"] == 2
    last, *_ = await lead.get("budgets/history")
    assert (last["by"], last["reason"]) == ("admin", "it is done")


async def test_what_was_closed_from_above_stays_closed(lab, lead):
    await lab.admin.submit(budget="language/eval")
    await make(lead, "close", "language/eval")
    await make(lead, "reopen", "language/eval")
    await make(lab.admin, "close", "language/eval")
    assert "closed from above" in await refusal(lead, "reopen", "language/eval")
    assert "closed from above" in await refusal(lead, "set", "language/eval", purpose="mine")


async def test_a_removed_manager_s_plans_are_called_off_or_marked(lab, lead):
    await make(lead, "set", "language/eval", weight=7, start=LATER)
    await make(lead, "set", "language/pretrain", weight=7, until=LATER)
    await make(lead, "add_people", "language/pretrain", members=["ann"], until=LATER)
    await until(lambda: 4 in lab.backend.cluster.config_state.plans)
    notes = (await make(lab.admin, "remove_people", "language", managers=["lead"]))["notes"]
    assert ["called off" in note for note in notes] == [True, False, False]
    left = await lead.get("budgets/changes")
    assert [(each["verb"], each["orphaned"], each["may_call_off"]) for each in left] == [
        ("set", True, False),
        ("remove_people", True, False),
    ]
    await refusal(lead, "set", "language/eval", weight=7)


async def test_whoever_decides_from_above_is_told_of_plans_from_below(lab, lead):
    await make(lead, "set", "language/eval", weight=7, start=LATER)
    (note,) = (await make(lab.admin, "set", "language/eval", weight=2, until=MUCH_LATER))["notes"]
    assert "lead's change 1" in note and "begins later" in note
    going = await make(lab.admin, "remove_people", "language", managers=["lead"], start=LATER - 1)
    assert ["outlasts lead's right" in note for note in going["notes"]] == [True]


async def test_a_deputy_s_changes_do_not_outlast_their_time(lab, lead):
    deputy = await lab.caller("deputy", Role.RESEARCHER, "vision")
    await make(lab.admin, "add_people", "language", managers=["deputy"], until=LATER)
    await until(lambda: 2 in lab.backend.cluster.config_state.plans)
    await make(deputy, "set", "language/eval", weight=3, until=LATER - 1)
    assert "time as a manager" in await refusal(deputy, "close", "language/eval", start=MUCH_LATER)
    await refusal(deputy, "add_people", "language/eval", managers=["deputy"])
    await deputy.refusal(403, "POST", "budgets/changes/2/call-off")


async def test_a_budget_that_is_to_leave_takes_no_new_weight_or_plan_along(lab, lead):
    await make(lead, "set", "language/eval", weight=7, start=MUCH_LATER)
    leaving = await make(lab.admin, "move", "language/eval", to="eval", start=LATER)
    assert ["outlasts lead's right" in note for note in leaving["notes"]] == [True]
    for verb, budget, fields in (
        ("set", "language/eval", {"weight": 1e6}),
        ("set", "language/eval", {"caps": {"max_gpus": 99}}),
        ("add_people", "language/eval", {"managers": ["ann"]}),
        ("add_people", "language/eval", {"members": ["lead"], "start": LATER + 1}),
        ("create", "language/eval/mine", {"until": MUCH_LATER}),
    ):
        assert "out of lead's subtree" in await refusal(lead, verb, budget, **fields)
    await make(lead, "set", "language/eval", purpose="its last weeks", until=LATER - 1)

    await make(lab.admin, "move", "language", to="words", start=LATER + 1)
    await make(lead, "set", "language/pretrain", weight=7, until=MUCH_LATER)
    await make(lab.admin, "create", "language/new")
    await make(lab.admin, "move", "vision", to="language/new/vision", start=LATER - 1)
    assert "override change" in await refusal(lead, "close", "language/new")


async def test_a_weight_for_a_time_comes_back_by_itself(lab, lead):
    await make(lead, "set", "language/eval", weight=9, until=time.time() + 1.5)
    await until(lambda: not lab.backend.cluster.config_state.plans)
    assert (await budgets(lab))["language/eval"]["weight"] == 1
    verbs = [each["text"].split()[0] for each in await lead.get("budgets/history", limit=3)]
    assert verbs == ["end", "begin", "plan"]


async def test_a_planned_move_is_told_by_its_old_name_and_its_new(lab, lead):
    await make(lead, "move", "language/eval", to="language/tests", start=time.time() + 1)
    await until(lambda: not lab.backend.cluster.config_state.plans)
    last, *_ = await lead.get("budgets/history")
    assert last["text"] == "move language/eval to language/tests"


async def test_a_file_needs_the_version_that_it_was_compared_with(lab, lead):
    read = await lab.admin.get("config")
    file = "[budgets]\nvision = 1"
    asked = {"config": file, "file": file, "version": read["version"]}
    await make(lead, "set", "language/eval", weight=9)
    assert "meanwhile" in await lab.admin.refusal(409, "POST", "config", asked)
    await lab.admin.post("config", asked | {"version": read["version"] + 1})
    await make(lab.admin, "create", "language")
    assert (await lead.get("me"))["manages"] == []


@pytest.mark.parametrize(
    ("file", "says"),
    [
        ('[budgets]\na = 1\n"a/b" = 1\n[queues.a]\nclosed = true', "no budget that takes jobs"),
        ("[budgets", "`config` is not valid TOML"),
    ],
)
async def test_an_unsound_file_is_refused(lab, file, says):
    read = await lab.admin.get("config")
    asked = {"config": file, "file": file, "version": read["version"]}
    assert says in await lab.admin.refusal(400, "POST", "config", asked)


async def test_what_no_file_could_hold_is_refused(lab):
    """The configuration is given out as a file, which `tenure apply` must be able to read."""
    for name, value in {"weight": 1e301, "caps": {"max_gpus": 10**9 + 1}}.items():
        asked = {"verb": "set", "budget": "vision", name: value}
        assert "Use" in await lab.admin.refusal(400, "POST", "budgets/changes", asked)
