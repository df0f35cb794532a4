"""Decisions: the scheduler's output. Only a decision changes the cluster, and each has a cause.

Each module holds one subject's decisions and ends with their union. Import them all from here.
"""

# ruff: noqa: F403

from tenure.schemas.decisions.base import *
from tenure.schemas.decisions.calls import *
from tenure.schemas.decisions.config import *
from tenure.schemas.decisions.hosts import *
from tenure.schemas.decisions.jobs import *
from tenure.schemas.decisions.published import *
from tenure.schemas.decisions.runs import *
from tenure.schemas.decisions.tiers import *
from tenure.schemas.decisions.tokens import *
