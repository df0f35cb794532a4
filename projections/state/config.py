"""The configuration, with the changes that managers have made or planned, and the people.

applied    the file, as it was last applied
lasting    that, with the managers' permanent changes
in force   that, with the temporary changes that have begun
"""

from typing import assert_never

import msgspec
from msgspec.structs import replace

from tenure.schemas import decisions as d
from tenure.schemas.config.changes import (
    BudgetChange,
    Person,
    budget_name_after,
    config_after,
    config_with_settings,
    person_after,
)
from tenure.schemas.config.cluster import Config
from tenure.schemas.units import Millis


class Edit(msgspec.Struct, gc=False):
    """Who last changed a budget, and the reason that they gave."""

    by: str
    reason: str
    time: Millis


class ConfigState(msgspec.Struct):
    applied: Config = Config()
    lasting: Config = Config()
    version: int = 0  # of `lasting`
    edits: dict[str, Edit] = {}  # by budget, since `lasting` last equalled `applied`
    plans: dict[int, d.PlanChange] = {}  # that have not begun, or not ended
    begun: list[int] = []  # those of them that are in force, in order
    last_plan: int = 0
    people: dict[str, Person] = {}

    def in_force(self) -> Config:
        return config_with_settings(self.lasting, (self.plans[n].change for n in self.begun))

    def account_of(self, user: str) -> str:
        person = self.people.get(user)
        return person.account if person and person.account else user

    def apply(self, decision: d.AboutConfig, now: Millis) -> None:
        match decision:
            case d.Configure(config):
                self.applied, self.lasting = decision.file or config, config
                self.edits = {} if self.applied == config else self.edits
                self.version += 1
            case d.ChangeBudget(change):
                self._change(change, Edit(decision.by, decision.reason, now))
            case d.PlanChange(number):
                self.plans[number], self.last_plan = decision, number
            case d.BeginChange(number):
                self.begun.append(number)
            case d.EndChange(number):
                del self.plans[number]
                self.begun = [each for each in self.begun if each != number]
            case d.SetPeople(people, removed):
                self.people |= {person.name: person for person in people}
                for name in removed:
                    del self.people[name]
            case _:
                assert_never(decision)

    def _change(self, change: BudgetChange, edit: Edit) -> None:
        if (lasting := config_after(self.lasting, change)) != self.lasting:
            self.lasting, self.version = lasting, self.version + 1
            self.edits |= dict.fromkeys(filter(None, (change.budget, change.to)), edit)
        for name in (*change.members, *change.managers):
            self.people.setdefault(name, Person(name))
        self.people = {name: person_after(each, change) for name, each in self.people.items()}
        for number, plan in self.plans.items():
            budget = budget_name_after(plan.change.budget, change)
            to = budget_name_after(plan.change.to, change)
            self.plans[number] = replace(plan, change=replace(plan.change, budget=budget, to=to))
