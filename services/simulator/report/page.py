"""Writes report.html: one result or several side by side, in a page with no scripts or links."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import jinja2

from tenure.projections.accounting.flow_balance import FEWEST_JOBS, Flow
from tenure.services.simulator import out_folder
from tenure.services.simulator.history import AS_IT_HAPPENED
from tenure.services.simulator.report import figures, plots, sentences, tables
from tenure.services.simulator.report.tables import MEASURES, Score
from tenure.services.simulator.scoring.summary import Summary

MAX_JOBS_LISTED = 200  # summary.json has them all


def write_page(
    folder: Path, title: str, summaries: Sequence[Summary], findings: Sequence[str] = ()
) -> None:
    """The first summary must be of a simulation. `findings` are sentences for the top."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(f=figures, plots=plots, tables=tables, sentences=sentences)
    page = environment.get_template("page.html").render(
        title=title,
        results=summaries,
        simulated=[s for s in summaries if s.policy != AS_IT_HAPPENED],
        findings=findings,
        measures=MEASURES,
        scores=_scores(summaries),
        balances=_balances_by_width(summaries),
        fewest_jobs=FEWEST_JOBS,
        most=MAX_JOBS_LISTED,
    )
    with out_folder.writing_to(folder):
        (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")


def _scores(summaries: Sequence[Summary]) -> list[list[tuple[Score, bool]]]:
    """For each result and measure, the score, and whether it is the best of the healthy results."""
    rows = [[measure.of(s) for measure in MEASURES] for s in summaries]
    healthy = [s.verdict not in sentences.TROUBLE for s in summaries]
    best = [_best(list(compress(column, healthy))) for column in zip(*rows, strict=True)]
    return [
        [(score, is_healthy and score.text == text) for score, text in zip(row, best, strict=True)]
        for row, is_healthy in zip(rows, healthy, strict=True)
    ]


def _best(column: Sequence[Score]) -> str | None:
    ranked = sorted((score.rank_by, score.text) for score in column if score.rank_by is not None)
    return ranked[-1][1] if ranked and ranked[0][1] != ranked[-1][1] else None


def _balances_by_width(summaries: Sequence[Summary]) -> dict[str, list[Flow | None]]:
    flows = [{f.name: f for f in s.starvation.classes if f.by == "width"} for s in summaries]
    names = sorted(set().union(*flows), key=lambda name: float(name.rpartition("-")[2]))
    return {name: [each.get(name) for each in flows] for name in names}
