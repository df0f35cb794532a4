"""The policy's numbers. Its delays are stated for a window of 7 days, and scale with it."""

import os

from tenure.schemas.units import HOUR, MINUTE, SECOND

# These two are facts about machines, and do not scale.
LAUNCH_ALLOWANCE = 5 * SECOND  # added to every promise
SHORTEST_REVIEW = 50

REVIEW_PERIOD = 5 * MINUTE
SHORTEST_USEFUL_RUN = 5 * MINUTE  # nothing is backfilled into a shorter gap

# Who may take from whom.
MARGIN = 0.1
PATIENCE = 5 * MINUTE  # in a busy pool, a job for one host first waits for a run to end
BUSY_POOL_RUNS = 16
PATIENCE_WITH_GANGS = 30 * MINUTE
LONG_WAIT = 4 * HOUR
STARVED_AFTER = 48 * HOUR
MOST_GAIN = 0.1  # of a window's due

# What a victim costs.
COST_OF_RUN = 8.0
COST_OF_UNALLOCATED = 0.05
WAIT_PER_COST = 1 * MINUTE

# The debug lane.
DEBUG_GPUS = 2
DEBUG_MIN_RUNTIME = 15 * MINUTE
LANE_ROOM_PER_MILLE = 4
LANE_GPUS_PER_USER = 6
LANE_GPU_TIME_PER_USER = 12 * HOUR  # in a day

# Bounds on the search.
MAX_PROMISES = 12
MAX_SEARCHES_PER_BUDGET = 6
JOBS_PER_LINE = 4
HOSTS_RANKED = 8

X = {}
for _pair in os.environ.get("TUNE", "").split():  # EXPERIMENT
    _k, _v = _pair.split("=")
    (globals() if _k in globals() else X)[_k] = eval(_v)
