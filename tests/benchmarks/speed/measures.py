"""The workloads, each written once for any scheduler. A measure gives figures by name.

Jobs stamp their own first and last instructions, so no scheduler is asked how quick it was.

    python -m tests.benchmarks.speed.measures SYSTEM SCALE MEASURE...
"""

import io
import json
import signal
import sys
import time
from contextlib import redirect_stdout, suppress
from functools import partial
from math import ceil
from statistics import median

import psutil

from tests.benchmarks.speed.schedulers import GPUS, SYSTEMS, from_several_clients
from tests.support.waiting import wait_until

LAUNCHES = 15
ARRAY_TASKS = 200
HANDOVERS = 10
SINGLE_SUBMISSIONS = 1000
SPAWNED_SUBMISSIONS = 200
QUEUED_JOBS = 10_000
LISTINGS = 5


def launch(scheduler, sized):
    def delay_ms(start, name, pause):
        time.sleep(pause)
        began = time.time()
        start(_stamp(name))
        (started,) = _stamps(scheduler, name, 1)
        wait_until(scheduler.is_idle, "an empty queue")
        return 1000 * (started - began)

    turns = range(sized(LAUNCHES))
    by_command = [delay_ms(scheduler.submit_by_command, f"a{n}", _spread(n)) for n in turns]
    by_client = [delay_ms(scheduler.launch, f"b{n}", 0) for n in turns]
    return {"launch_by_command": median(by_command), "launch_by_client": median(by_client)}


def array(scheduler, sized):
    tasks, began = sized(ARRAY_TASKS), time.time()
    scheduler.submit_by_command(_stamp("ends"), f"--array=1-{tasks}")
    return {"array": tasks / (_stamps(scheduler, "ends", tasks)[-1] - began)}


def handover(scheduler, sized):
    count = sized(HANDOVERS)
    scheduler.submit(f"until [ -e go ]; do sleep 0.05; done; {_stamp('ends')}", GPUS)
    for turn in range(count):
        scheduler.submit(f"{_stamp('starts')}; sleep {_spread(turn):.3f}; {_stamp('ends')}", GPUS)
    (scheduler.folder / "go").touch()
    ends, starts = _stamps(scheduler, "ends", count + 1), _stamps(scheduler, "starts", count)
    gaps = [start - end for end, start in zip(ends[:-1], starts, strict=True)]
    return {"handover": 1000 * median(gaps)}


def submit(scheduler, sized):
    def rate(way, count):
        return count / _timed(from_several_clients, partial(way, "true"), count)[0]

    _occupy(scheduler)
    return {
        "submit_by_client": rate(scheduler.submit, sized(SINGLE_SUBMISSIONS)),
        "submit_by_command": rate(scheduler.submit_by_command, sized(SPAWNED_SUBMISSIONS)),
    }


def queue(scheduler, sized):
    def listing_ms(as_json):
        seconds, listing = _timed(scheduler.listing, as_json)
        assert scheduler.count_in(listing, as_json) == jobs + 1
        return 1000 * seconds

    jobs = sized(QUEUED_JOBS)
    _occupy(scheduler)
    own, servers = _kilobytes(scheduler.processes()), _kilobytes(scheduler.servers())
    figures = {"submit_in_batches": jobs / _timed(scheduler.submit_many, "true", jobs)[0]}
    _await_rest(scheduler)
    for name, as_json in (("list_table", False), ("list_json", True)):
        figures[name] = median(listing_ms(as_json) for _ in range(sized(LISTINGS)))
    own, servers = (
        _kilobytes(scheduler.processes()) - own,
        _kilobytes(scheduler.servers()) - servers,
    )
    return figures | {"memory": own / jobs, "memory_with_servers": (own + servers) / jobs}


MEASURES = {measure.__name__: measure for measure in (launch, array, handover, submit, queue)}


def take(system, scale, names):
    """Each measure has a fresh scheduler, which has run one job."""
    figures = {}
    with SYSTEMS[system]() as fresh:
        for name in names:
            print(f"{system}: {name}", file=sys.stderr)
            with fresh() as scheduler:
                scheduler.submit(_stamp("warm"))
                _stamps(scheduler, "warm", 1)
                wait_until(scheduler.is_idle, "an empty queue")
                figures |= MEASURES[name](scheduler, lambda size: ceil(size * scale))
    return figures


def _stamp(name):
    return f"date +%s.%N >> {name}"


def _stamps(scheduler, name, count):
    file = scheduler.folder / name
    wait_until(lambda: file.exists() and file.read_text().count("\n") >= count, f"stamps in {file}")
    return sorted(map(float, file.read_text().split()))


def _spread(turn):
    """Seconds that fall evenly over Slurm's one-second tick."""
    return turn * 0.618 % 1


def _timed(action, *arguments):
    began = time.perf_counter()
    result = action(*arguments)
    return time.perf_counter() - began, result


def _occupy(scheduler):
    scheduler.submit(f"{_stamp('full')}; exec sleep 3600", GPUS)
    _stamps(scheduler, "full", 1)


def _await_rest(scheduler):
    """Until it has done what it put off, so that every copy of the queue is in memory."""
    processes = scheduler.processes()

    def percent_busy():
        time.sleep(0.3)
        return _total(psutil.Process.cpu_percent, processes)

    percent_busy()  # The first reading only starts the count.
    wait_until(lambda: percent_busy() < 20, "the scheduler to come to rest")


def _kilobytes(processes):
    """Resident memory. A page that several processes share counts once."""
    return _total(lambda process: process.memory_full_info().pss, processes) / 1000


def _total(reading, processes):
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += reading(process)
    return total


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no server is left behind
    with redirect_stdout(io.StringIO()):  # A cluster ends by printing its log.
        taken = take(sys.argv[1], float(sys.argv[2]), sys.argv[3:])
    print(json.dumps(taken))
