import pytest
from msgspec.structs import replace

from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.errors import BadInput
from tenure.services.audit.invariants import BrokenRule
from tenure.services.audit.verify import HeadNotFound, verify
from tenure.services.policy.core import POLICY_VERSION
from tenure.streams.journal import BrokenJournal, journal_message
from tests.support.policy.random_lab import random_steps
from tests.support.storage.journals import chain_from, hash_of, rechained, records_of

COUNT = 80


@pytest.fixture
def steps():
    return list(random_steps(1, COUNT))


async def audit(steps, *arguments, **options):
    return await verify(chain_from(records_of(steps)), *arguments, **options)


def last_with(steps, kind):
    return [step for step in steps if any(isinstance(each, kind) for each in step.decisions())][-1]


def forged(steps, step, change):
    """Every decision of one step goes through `change`, and all hashes are made right again."""
    intakes = [replace(each, answer=tuple(map(change, each.answer))) for each in step.intakes]
    new = replace(step, intakes=tuple(intakes), cycle=tuple(map(change, step.cycle)))
    return rechained(new if each is step else each for each in steps)


def reworded(decision):
    if isinstance(decision, d.Refuse):
        return replace(decision, reason="in other words")
    return replace(decision, why=c.Text("in other words"))


@pytest.mark.parametrize("seed", range(4))
async def test_an_honest_journal_passes(seed):
    steps = list(random_steps(seed, 300))
    report = await audit(steps)
    assert (report.steps, report.decided_again, report.head) == (300, 300, hash_of(steps[-1]))


@pytest.mark.parametrize("number", [1, 40, COUNT])
async def test_an_altered_step_is_named(steps, number):
    records = records_of(steps)
    value = bytearray(records[number - 1].value)
    value[-1] ^= 1
    records[number - 1] = records[number - 1]._replace(value=bytes(value))
    with pytest.raises(BrokenJournal, match=f"^step {number} of the journal was altered"):
        await verify(chain_from(records))


async def test_an_altered_step_with_a_fresh_hash_is_named(steps):
    steps[39] = replace(steps[39], epoch=99)
    with pytest.raises(BrokenJournal, match=r"^step 40 of the journal was altered"):
        await audit(steps)


@pytest.mark.parametrize("number", [1, 40])
async def test_a_missing_step_is_named(steps, number):
    del steps[number - 1]
    with pytest.raises(BrokenJournal, match=f"^step {number} of the journal is missing"):
        await audit(steps)


async def test_a_record_that_is_no_step_is_named(steps):
    records = records_of(steps)
    records[9] = records[9]._replace(value=b"junk", key=journal_message(b"junk").key)
    with pytest.raises(BrokenJournal, match=r"^step 10 of the journal cannot be read"):
        await verify(chain_from(records))


@pytest.mark.parametrize(("kind", "where"), [(d.Admit, "the answer to"), (d.Place, "its cycle")])
async def test_a_lawful_decision_that_the_policy_did_not_make_is_named(steps, kind, where):
    step = last_with(steps, kind)
    steps = forged(
        steps, step, lambda x: replace(x, why=c.Text("a favour")) if type(x) is kind else x
    )
    fault = f"(?s)^step {step.number} .*is not what policy .* In {where}.*has: .*a favour"
    with pytest.raises(BrokenJournal, match=fault):
        await audit(steps)
    assert (await audit(steps, chain_only=True)).decided_again == 0


async def test_a_journal_passes_after_every_reason_has_been_reworded(monkeypatch):
    steps = list(random_steps(1, 300))
    refusal = last_with(steps, d.Refuse)
    steps = forged(steps, refusal, lambda x: reworded(x) if type(x) is d.Refuse else x)
    records = records_of(steps)
    for kind in c.DecisionCause.__subclasses__():
        monkeypatch.setattr(kind, "__str__", lambda cause: "in other words")
    assert records_of(steps) != records
    assert (await verify(chain_from(records))).decided_again == 300


async def test_another_author_is_named(steps):
    def by_another(decision):
        if not isinstance(decision, d.Configure):
            return decision
        return replace(decision, why=replace(decision.why, by="somebody else"))

    with pytest.raises(BrokenJournal, match="has: Configure"):
        await audit(forged(steps, last_with(steps, d.Configure), by_another))


async def test_steps_of_another_policy_are_applied_and_the_rest_decided_again(steps):
    earlier = [replace(step, policy_version=POLICY_VERSION - 1) for step in steps[:30]]
    steps = rechained(earlier + steps[30:])
    report = await audit(forged(steps, steps[20], reworded))
    assert (report.decided_again, report.other_policies) == (50, {POLICY_VERSION - 1: 30})


async def test_another_policy_is_still_held_to_the_rules(steps):
    steps = [replace(step, policy_version=POLICY_VERSION + 1) for step in steps]
    step = last_with(steps, d.Place)
    with pytest.raises(BrokenRule, match=f"^step {step.number} .* starts run 9"):
        await audit(forged(steps, step, lambda x: replace(x, run=9) if type(x) is d.Place else x))


async def test_a_step_that_the_fold_cannot_apply_is_named(steps):
    steps = [replace(step, policy_version=POLICY_VERSION + 1) for step in steps]
    step = last_with(steps, d.Reserve)

    def elsewhere(decision):
        if not isinstance(decision, d.Reserve):
            return decision
        return replace(decision, members=(replace(decision.members[0], host="nowhere"),))

    with pytest.raises(BrokenJournal, match=f"^step {step.number} .* does not fit"):
        await audit(forged(steps, step, elsewhere))


async def test_a_kept_head_reveals_a_cut_end_and_a_full_rewrite(steps):
    kept = hash_of(steps[59])
    assert (await audit(steps, kept)).kept_head_step == 60
    for other in (steps[:59], rechained(replace(step, epoch=7) for step in steps)):
        await audit(other)
        with pytest.raises(HeadNotFound):
            await audit(other, kept)


async def test_an_emptied_journal_does_not_pass():
    with pytest.raises(BadInput, match="holds no step"):
        await audit([])
