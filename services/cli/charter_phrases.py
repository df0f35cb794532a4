"""How a decision about budgets or people is put to a person."""

from tenure.schemas import decisions as d
from tenure.schemas.delegation_words import describe_change
from tenure.schemas.units import first_few, seconds
from tenure.services.cli.phrases import clock


def charter_subject(decision: d.AboutCharter) -> str:
    match decision:
        case d.ChangeBudget(change, by):
            return describe_change(change) + (by and f", by {by}")
        case d.PlanChange(number, change, start, until, by):
            end = "" if until is None else f" until {clock(seconds(until))}"
            when = f"from {clock(seconds(start))}{end}"
            return f"change {number}, {when}, {describe_change(change)}, by {by}"
        case d.BeginChange(number) | d.EndChange(number):
            return f"change {number}"
        case d.SetPeople(people, removed):
            names = first_few([person.name for person in people])
            return "; ".join(
                filter(None, (names, f"{first_few(removed)} removed" if removed else ""))
            )
    return ""
