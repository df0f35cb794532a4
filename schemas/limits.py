"""The limits that more than one program must agree on."""

from tenure.schemas.units import DAY, SECOND

MAX_EVENT_BYTES = 128 * 1024
MAX_EVENTS_PER_STEP = 1000
MAX_EVENT_BYTES_PER_STEP = 256 * 1024
MAX_DECISIONS_PER_STEP = 1000  # An event or a gang that crosses it is still handled whole.

# The time that a host gets to start or end a run. It is added to every promised start.
LAUNCH_ALLOWANCE = 5 * SECOND
# A supervisor polls for a fence marker once this many heartbeats have gone unacknowledged.
CONTACT_HEARTBEATS = 3

MAX_TEXT_LENGTH = 256  # names, keys and reasons
MAX_BUDGET_DEPTH = 8
MAX_GPUS_PER_HOST = 256
MAX_CPUS_PER_HOST = 4096
MAX_DEVICES_PER_HOST = 256
MAX_LABELS = 64  # of a host or a device; also a job's selectors, and its pools
MAX_ARRAY_TASKS = 50_000
MAX_LIVE_JOBS = 1_000_000  # queued or running; each task of an array is one
MAX_LIVE_JOBS_PER_USER = 200_000
MAX_WAITING_CALLS_PER_USER = 100_000  # webhooks for the largest array: a start and an end per task
MAX_DEPENDENCIES = 5000
MAX_RETRIES = 100
MAX_ROLES = 16
MAX_ENDPOINTS = 16
MAX_BUDGETS = 2000
MAX_PEOPLE = 20_000
MAX_PLANNED_CHANGES = 1000

# An ended job and its key stay in memory until either limit is reached. Then only SQL has them.
ENDED_JOBS_KEPT = 50_000
ENDED_JOBS_KEPT_FOR = 7 * DAY
MAX_IMAGES_PER_QUERY = 200
