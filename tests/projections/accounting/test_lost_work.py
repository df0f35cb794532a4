"""Lost work, as the tables of runs and the reports have it."""

import pytest
from msgspec.structs import replace

from tenure.projections.accounting.usage_ledger import ReportQuery
from tenure.projections.processors.journal import Processor
from tenure.projections.sql.history import History
from tenure.projections.sql.reports import Reporter
from tenure.schemas import events as e
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import Ending, SuspendedImage
from tenure.services.cli.output.report import print_report, print_rows_as_csv
from tests.support.storage.script import Script, exits, submit

STOPPED = e.RunExited(1, 1, "h", Ending.STOPPED, None)
DUMPED = replace(STOPPED, image=SuspendedImage(1, "digest", "alike"))


@pytest.fixture
async def script(open_log):
    """Job 1 has run on 4 GPUs for 2 hours, and is told to stop for job 2."""
    script = Script(await open_log())
    script.at(0, e.HostJoined(HostSpec("h", 8, 64, suspend_kind="alike", suspends_gpus=True)))
    script.at(0, submit(4, min_runtime=0))
    script.at(2, submit(8, "b"))
    return script


async def stored(script, database):
    await script.commit()
    await Processor(script.log, database).handle([])
    query = ReportQuery(script.time(0), script.time(200))
    runs = await History(database).ended_runs(1)
    facts = [(run.restored, run.suspended, run.work_lost / 3_600_000) for run in runs]
    return facts, await Reporter(database, query).report({})


async def test_a_report_says_whose_work_was_lost_and_what_to_do(script, either_database, capsys):
    script.at(2.01, STOPPED)
    runs, report = await stored(script, either_database)
    assert runs == [(False, False, 2)]
    assert {row.name: row.lost_gpu_hours for row in report.rows} == {"a": 8, "b": 0}
    print_report(report)
    assert "8.00 GPU-hours, of jobs that are not known to save. Have" in capsys.readouterr().out
    print_rows_as_csv(report)
    header, *_, total = (line.split(",") for line in capsys.readouterr().out.splitlines())
    assert total[header.index("lost_gpu_hours")] == "8.0"


@pytest.mark.parametrize(
    ("was_restored", "code", "lost"), [(True, 0, 0), (False, 0, 2), (True, 1, 3)]
)
async def test_a_dump_is_lost_if_its_restore_fails_or_its_run_does(
    script, either_database, was_restored, code, lost
):
    script.at(2.01, DUMPED)
    script.at(3, exits(2))
    script.at(4, e.RunExited(1, 2, "h", Ending.EXITED, code, was_restored=was_restored))
    runs, report = await stored(script, either_database)
    assert runs == [(False, True, 0), (was_restored, False, lost)]
    assert report.total.lost_gpu_hours == 4 * lost


async def test_a_dump_that_expires_is_lost(script, either_database):
    script.at(2.01, DUMPED, e.HoldRequested(1, "ada"))
    script.at(190)
    _, report = await stored(script, either_database)
    assert report.total.lost_gpu_hours == 8
