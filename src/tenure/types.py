"""The types that the client takes and returns, and the enums and members that decisions hold."""

from tenure.schemas.config.changes import Person, Verb
from tenure.schemas.config.cluster import QueueOrder
from tenure.schemas.decisions import News, Refusal
from tenure.schemas.hosts import Cause, Condition, Device, HostState
from tenure.schemas.http.budgets import (
    BudgetView,
    CapsRequest,
    CapsView,
    ChangeResult,
    ConfigView,
    EditView,
    PastChange,
    PlannedChange,
    SeedResult,
)
from tenure.schemas.http.hosts import HostView, NoticeView, PoolView, TierView
from tenure.schemas.http.job_options import NeedsView, OptionsView, Submission
from tenure.schemas.http.jobs import BatchResult, Changed, JobSummary, JobView, RunView, WaitsFor
from tenure.schemas.http.monitoring import SetUp, Starved
from tenure.schemas.http.output import OutputChunk, OutputGap, OutputSize, Stream
from tenure.schemas.http.people import (
    Departure,
    Link,
    Me,
    PeopleResult,
    PersonEntry,
    PersonView,
    Role,
    TokenView,
)
from tenure.schemas.http.protocol import JournalPage, JournalRecord
from tenure.schemas.http.reports import (
    BudgetSeries,
    Figures,
    Grouping,
    Repairs,
    Report,
    Scope,
    Series,
    Spread,
    UsageView,
    Waits,
)
from tenure.schemas.jobs import After, Awaited, Ending, JobState, Member, Outcome, Why
from tenure.schemas.needs import Packing
from tenure.schemas.usage import PastUse

__all__ = [
    "After",
    "Awaited",
    "BatchResult",
    "BudgetSeries",
    "BudgetView",
    "CapsRequest",
    "CapsView",
    "Cause",
    "ChangeResult",
    "Changed",
    "Condition",
    "ConfigView",
    "Departure",
    "Device",
    "EditView",
    "Ending",
    "Figures",
    "Grouping",
    "HostState",
    "HostView",
    "JobState",
    "JobSummary",
    "JobView",
    "JournalPage",
    "JournalRecord",
    "Link",
    "Me",
    "Member",
    "NeedsView",
    "News",
    "NoticeView",
    "OptionsView",
    "Outcome",
    "OutputChunk",
    "OutputGap",
    "OutputSize",
    "Packing",
    "PastChange",
    "PastUse",
    "PeopleResult",
    "Person",
    "PersonEntry",
    "PersonView",
    "PlannedChange",
    "PoolView",
    "QueueOrder",
    "Refusal",
    "Repairs",
    "Report",
    "Role",
    "RunView",
    "Scope",
    "SeedResult",
    "Series",
    "SetUp",
    "Spread",
    "Starved",
    "Stream",
    "Submission",
    "TierView",
    "TokenView",
    "UsageView",
    "Verb",
    "Waits",
    "WaitsFor",
    "Why",
]
