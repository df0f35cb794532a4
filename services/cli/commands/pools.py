"""`tenure pools`: what each pool has and holds, its tiers, and what they cost."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from tenure.schemas.cluster_views import PoolView, TierView
from tenure.schemas.units import first_few
from tenure.services.cli.flags import add_json, connect
from tenure.services.cli.phrases import deadline, span
from tenure.services.cli.tables import print_json, print_table
from tenure.services.cli.terminal import note

POOL_HEADINGS = "POOL", ">READY", ">GPUS HELD", ">CPUS HELD", ">RUNNING", ">QUEUED", "NOTES"
TIER_HEADINGS = "POOL", "TIER", ">HOSTS", ">MIN", ">MAX", ">PRICE", "NOTES"


def configure(parser: ArgumentParser) -> None:
    add_json(parser)


def run(args: Namespace) -> None:
    pools = connect().pools()
    if args.json:
        print_json(pools)
    elif not pools:
        note("no pool has a host or a tier. Run `tenure agent` on a host.")
    else:
        print_table(POOL_HEADINGS, map(_pool_row, pools))
        if tiers := [_tier_row(pool, tier) for pool in pools for tier in pool.tiers]:
            print()
            print_table(TIER_HEADINGS, tiers)


def _pool_row(pool: PoolView) -> tuple[object, ...]:
    return (
        pool.name,
        f"{pool.ready_hosts}/{pool.hosts}",
        f"{pool.gpus_held:g}/{pool.gpus}",
        f"{pool.cpus_held:.0f}/{pool.cpus}",
        pool.jobs_running,
        pool.jobs_queued,
        "; ".join(_pool_notes(pool)),
    )


def _pool_notes(pool: PoolView) -> Iterator[str]:
    if pool.by_request:
        yield "by request only"
    if pool.tiers:
        cap = "" if pool.spending_cap is None else f" of {pool.spending_cap:,.2f}"
        yield f"spent {pool.spent:,.2f}{cap} in {span(pool.spending_period)}"


def _tier_row(pool: PoolView, tier: TierView) -> tuple[object, ...]:
    sizes = len(tier.hosts), tier.min_hosts, tier.max_hosts
    return pool.name, tier.name, *sizes, f"{tier.price:,.2f}", "; ".join(_tier_notes(tier))


def _tier_notes(tier: TierView) -> Iterator[str]:
    if tier.hosts:
        yield first_few(tier.hosts)
    if tier.coming:
        yield f"waiting for {first_few(tier.coming)}"
    if tier.being_given_back:
        yield f"giving back {first_few(tier.being_given_back)}"
    if tier.paused_until is not None:
        yield f"paused until {deadline(tier.paused_until)}: {tier.pause_reason}"
