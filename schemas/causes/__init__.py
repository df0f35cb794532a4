"""Typed causes: who asked for a decision, on what ground it was made, and the numbers behind it.

A decision holds its cause in `why`. `str()` of a cause gives the words that people read, which
the decision offers as `reason`. Code looks at a cause's type and fields and never at its words,
so the words can change without changing what any journal means.

Each module holds one subject's causes and ends with their union. Import them all from here.
"""

# ruff: noqa: F403

from tenure.schemas.causes.base import *
from tenure.schemas.causes.config import *
from tenure.schemas.causes.hangs import *
from tenure.schemas.causes.hosts import *
from tenure.schemas.causes.idle_checks import *
from tenure.schemas.causes.jobs import *
from tenure.schemas.causes.lost_work import *
from tenure.schemas.causes.runs import *
from tenure.schemas.causes.scheduling import *
from tenure.schemas.causes.tiers import *
