"""A host's health checks, and the repairs that the scheduler orders. Start with monitor.py.

    checks.py, gpu_check.py    each check gives a `CheckResult`
    slowdowns.py               so do the checks of throttling, PCIe and InfiniBand
    results.py                 a `Debouncer` for each check keeps one that flaps from counting
    runner.py                  runs every check at its own pace
    monitor.py                 turns that into reports, and pauses the checks for a repair
    repair.py                  runs a repair's command, at most once
    idle_check.py              runs an idle check, when the scheduler orders one

commands.py starts and kills the commands of checks and repairs.
"""
