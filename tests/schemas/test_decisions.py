"""What a new kind of decision needs. Each of these tests names a place that was forgotten."""

import re
from pathlib import Path
from typing import get_args

from tenure.projections import folds
from tenure.schemas import decisions
from tenure.schemas.frozen import Tagged

KINDS = get_args(decisions.Decision)


def test_each_kind_is_in_a_union_and_says_why():
    package = decisions.__name__
    defined = {kind for kind in Tagged.__subclasses__() if kind.__module__.startswith(package)}
    assert defined == set(KINDS), "End its module's union with it."
    assert [kind for kind in KINDS if "reason" not in kind.__struct_fields__] == []


def test_the_folds_apply_each_kind():
    """One that a `match` lacked would change nothing, and raise nothing."""
    source = "".join(path.read_text() for path in Path(folds.__file__).parent.rglob("*.py"))
    applied = set(re.findall(r"\bd\.(\w+)", source))
    assert {kind.__name__ for kind in KINDS} - applied == set(), "See folds/transitions.py."
