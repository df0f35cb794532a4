"""The policy benchmark's figures as a Markdown table, beside their targets for the default lab."""

from statistics import mean

NEVER = 1e9  # The referee's wait for a job that never started is above this, also as a mean.


def part(value):
    return f"{value:.4f}"


def ratio(value):
    return f"{value:.2f}"


def whole(value):
    return f"{value:,.0f}"


def wait(seconds):
    if seconds > NEVER:
        return "never"
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


# The title, the figures' paths in a result, how to show them, the target and the aim.
ROWS = (
    ("Broken rules and promises", "broken_rules", whole, "0", ""),
    ("Delivery, worst budget", "delivery_worst_budget", part, "0.99", ""),
    ("Daily delivery", "daily_delivery", part, "0.97", "0.99"),
    ("Daily delivery, worst budget", "daily_delivery_worst_budget", part, "0.92", "0.97"),
    ("Occupancy; goodput", "occupancy goodput", part, "0.993; 0.986", "0.997; 0.992"),
    ("Debug wait, p90; p99", "wait_debug.p90 wait_debug.p99", wait, "1 s; -", "0 s; 0 s"),
    ("Wait of budgeted jobs, p50; p90", "wait.p50 wait.p90", wait, "30 s; 25 min", "0 s; 10 min"),
    ("Wait, p90: 9-64 GPUs", "wait_by_width.9-64.p90", wait, "11 h", "6 h"),
    ("Wait, p90: wider", "wait_by_width.65+.p90", wait, "45 h", "24 h"),
    ("Stretch: 1-8 GPUs", "stretch_by_width.1-8", ratio, "2.6", "1.6"),
    ("Stretch: 9-64 GPUs", "stretch_by_width.9-64", ratio, "2.1", "1.6"),
    ("Stretch: wider", "stretch_by_width.65+", ratio, "3.7", "2.5"),
    ("Preemptions for each job", "preemptions_per_job", "{:.3f}".format, "0.24", "0.12"),
    ("Waiting gangs that got a promise", "waiting_gangs_promised", "{:.0%}".format, "", ""),
    ("Simulation, CPU seconds", "cpu_seconds", "{:.1f}".format, "", ""),
    ("The same over the referee's", "time_over_referee", "{:.1f}".format, "", ""),
    ("Peak memory, MB", "peak_mb", whole, "", ""),
)
COMBINED_BY = {"broken_rules": sum, "peak_mb": max}  # over the seeds; all others by their mean


def table(columns):
    """`columns` maps a title to the result of each seed."""
    rows = [["Figure", *columns, "Target", "Aim"]]
    for title, paths, show, *targets in ROWS:
        cells = (
            "; ".join(cell(results, path, show) for path in paths.split())
            for results in columns.values()
        )
        rows.append([title, *cells, *targets])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def cell(results, path, show):
    values = [value for result in results if (value := look_up(result, path)) is not None]
    return show(COMBINED_BY.get(path, mean)(values)) if values else "-"


def look_up(result, path):
    for key in path.split("."):
        result = (result or {}).get(key)
    return result
