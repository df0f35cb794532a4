"""Each thing that a job can ask of its hosts is shown in a scenario."""

import re
from pathlib import Path

import pytest

from tenure.schemas.needs import Needs
from tests.support.policy.scenario_terms import NEEDS

SCENARIOS = Path(__file__).parent / "scenarios"


@pytest.mark.parametrize("need", Needs.__struct_fields__)
def test_a_scenario_asks_for_it(need):
    terms = [term for term, (field, _) in NEEDS.items() if field == need]
    assert terms, "Give it a term in tests/support/policy/scenario_terms.py."
    stories = "".join(path.read_text() for path in SCENARIOS.rglob("*.txt"))
    assert re.search(rf"submit .* {terms[0]}=", stories), "Show in a scenario what it does."
