"""The policy's numbers. Its delays are stated for a window of 7 days, and scale with it."""

from tenure.schemas.units import HOUR, MINUTE

SHORTEST_FULL_PASS_PERIOD = 50  # a fact about machines, which does not scale

FULL_PASS_PERIOD = 10 * MINUTE
SHORTEST_USEFUL_RUN = 5 * MINUTE  # nothing is backfilled into a shorter gap
LONG_WAIT = 4 * HOUR
STARVED_AFTER = 48 * HOUR
SPARED_AFTER_RESTART = 30 * MINUTE

# The order. A gang's first run goes as if its budget stood this much better.
HEAD_START = 0.2
HEAD_START_USE = 24 * HOUR  # unless its owner has had as many GPUs for this long in the last day

# Who may take from whom.
MARGIN = 0.1
FAR_OVER = 2.0  # Past this use of its share, no wait gives a budget more than it holds.
MOST_GAIN = 0.1  # of a window's due

# In a busy pool some run ends every few minutes, so a job for one host is slower to preempt.
BUSY_POOL_RUNS = 16
PREEMPTION_DELAY = 5 * MINUTE
EARLY_MARGIN = 0.15  # until its long wait

# What a victim costs, in GPUs.
COST_OF_RUN = 16.0
COST_OF_UNALLOCATED = 0.05  # as a part of a budgeted run's
COST_OF_IDLE = 0.001
COST_OF_SPARE_LEFT = 0.1  # for each spare GPU of the host, so that whole hosts stay whole
COST_OF_RESERVED_HOST = 2.0
STANDINGS_COSTED = (0.5, 2.0)  # a run costs less, the more its budget has had
WAIT_PER_COST = 1 * MINUTE

# The debug lane.
DEBUG_GPUS = 2
DEBUG_MIN_RUNTIME = 15 * MINUTE
LANE_HEADROOM_PER_MILLE = 4
LANE_GPUS_PER_USER = 6
LANE_GPU_TIME_PER_USER = 12 * HOUR  # in a day
LANE_PART_OF_BUDGET = 0.1  # of a day's due, once over its share; and at least one user's time

# Bounds on the search.
MAX_RESERVATIONS = 5  # that wait for a protection to end
MAX_SINGLE_HOST_RESERVATIONS = 4  # With this many out, the rest are kept for gangs.
JOBS_PER_QUEUE = 4
JOBS_PER_USER = 128  # over all its lines
BLOCKED_DEBUG_JOBS_SKIPPED = 64  # in the debug lane, between reviews
BUDGETS_ASKED = 24  # for victims, in a row and in vain, of those under their share
SLOTS_IN_FIRST_SEARCH = 1024  # in a claim's first search
HOSTS_RANKED = 8
HOSTS_RANKED_BY_AMOUNTS = 24
HOSTS_SEARCHED_FOR_HEADROOM = 128  # that are looked at to make room in the debug lane
RACKS_RANKED = 32
GPU_SETS_TRIED = 2000  # All are, on a host of up to 13 GPUs; past that, a greedy few.
SHAPES_REMEMBERED = 4096
POOL_ROUNDS = 3
PORTS_TRIED = 32
JOBS_GROWN_FOR = 256
