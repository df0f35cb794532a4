"""The policy's numbers. Its delays are stated for a window of 7 days, and scale with the window."""

from tenure.schemas.units import HOUR, MINUTE, WHOLE

SHORTEST_FULL_PASS_PERIOD = 50  # This one does not scale: it bounds the scheduler's own load.

FULL_PASS_PERIOD = 10 * MINUTE
SHORTEST_USEFUL_RUN = 5 * MINUTE  # Nothing is backfilled into a shorter gap.

# The order of the queue. A job's first turn goes as if its budget stood this much lower.
HEAD_START = 0.2

# Who may preempt whom.
MARGIN = 0.1  # by which a victim's standing must exceed the preemptor's
LONG_WAIT = 4 * HOUR
STARVED_AFTER = 48 * HOUR
SPARED_AFTER_RESTART = 1 * HOUR
SPARED_PER_LOSS = 4  # A job is spared for this many times as long as the run that it lost.
SPARED_UP_TO = 2.0  # A budget that has used this multiple of its share has no run spared for long.
MOST_WINDOWS_LOST = 4  # A job that has lost this much is held, whatever files it writes.

# A job may count on protected runs only while fewer reservations than this wait for such runs.
MAX_RESERVATIONS = 4
MAX_GANG_RESERVATIONS = 2  # A gang counts only other gangs that are no wider than it.

# In a busy pool some run ends every few minutes, so a job for one host first waits for that.
BUSY_POOL_RUNS = 16
PREEMPTION_DELAY = 5 * MINUTE

# What a preemption costs. Costs are integers, so that their sums are the same in every Python.
COST_OF_GPU = 10**12
LOSS_PER_RUN = 16 * WHOLE  # Each victim counts as this many more thousandths of a GPU.
COST_OF_SPARE_LEFT = COST_OF_GPU // 10  # for each spare GPU of the host, to keep hosts whole
COST_OF_RESERVED_HOST = 2 * COST_OF_GPU
WORK_PER_GPU = 5 * MINUTE  # A GPU costs once more for each such span of work that would be lost.
UNALLOCATED_DISCOUNT = 20  # Such a run costs this many times less than a budgeted one.
IDLE_DISCOUNT = 1000
STANDINGS_COSTED = (0.5, 2.0)  # Between these, a run costs less the more its budget has used.
WAIT_PER_GPU = 1 * MINUTE  # A start that is this much sooner is worth `COST_OF_GPU`.

# The debug lane.
DEBUG_GPUS = 2
DEBUG_MIN_RUNTIME = 15 * MINUTE
LANE_HEADROOM_PER_MILLE = 4  # of a pool's GPUs, which are kept free for it
LANE_GPUS_PER_USER = 6
LANE_GPU_TIME_PER_USER = 12 * HOUR  # in a day
LANE_PART_OF_BUDGET = 0.1  # of a day's due, for a budget that is over its share

# Bounds on the work of one cycle.
JOBS_PER_QUEUE = 4  # that are tried of one user's jobs of one shape
JOBS_PER_USER = 128  # that are tried over all shapes
BLOCKED_DEBUG_JOBS_SKIPPED = 64  # between full passes
BUDGETS_ASKED = 24  # under their share, that may yield no victim in a row before the search ends
SLOTS_IN_FIRST_SEARCH = 1024  # held by candidates for preemption
MOVES_TRIED = 3  # sets of runs to move, for one job
HOSTS_RANKED = 8
HOSTS_RANKED_BY_AMOUNTS = 24
HOSTS_SEARCHED_FOR_HEADROOM = 128
RACKS_RANKED = 32
GPU_SETS_TRIED = 2000  # That is all of them on a host of up to 13 GPUs. Past that it is greedy.
SHAPES_REMEMBERED = 4096
POOL_ROUNDS = 3
PORTS_TRIED = 32
JOBS_GROWN_FOR = 256
