"""The shapes that a job can take: part of one host, or a gang of whole hosts of one size."""

from tenure.projections.folds.pool import Pool
from tenure.schemas.units import plural


def is_gang(pool: Pool, width: int) -> bool:
    return width > max(pool.sizes, default=0)


def gang_sizes(pool: Pool, width: int) -> list[int]:
    """The sizes of host that could make up this gang, largest first."""
    return [
        size
        for size, count in sorted(pool.sizes.items(), reverse=True)
        if width % size == 0 and size * count >= width
    ]


def fits_ready_hosts(pool: Pool, width: int) -> bool:
    """Whether it could run today, with every ready host empty."""
    if not is_gang(pool, width):
        return pool.by_size.most() >= width
    ready = pool.by_size.hosts_with
    return any(ready(size).bit_count() * size >= width for size in gang_sizes(pool, width))


def find_misfit(pool: Pool, width: int) -> str | None:
    """Why no known host, or gang of them, could ever run a job this wide."""
    if not pool.hosts:
        return "no host has joined the cluster yet. Start `tenure agent` on one."
    if not pool.sizes:
        return "no host has a GPU. Ask for none, or join a host that has some."
    if not is_gang(pool, width) or gang_sizes(pool, width):
        return None
    sizes = " or ".join(str(size) for size in sorted(pool.sizes))
    widest = max(size * count for size, count in pool.sizes.items())
    asked = plural(width, pool.unit)
    if width > widest:
        return f"a job of {asked} is too wide: the hosts can give one job {widest:,}. Ask for less."
    fewer = max(min(count, width // size) * size for size, count in pool.sizes.items())
    more = min(-(-width // s) * s for s, count in pool.sizes.items() if s * count >= width)
    return (
        f"a job of {asked} fits no host: hosts have {sizes}, and a wider job takes them whole. "
        f"Ask for {fewer} or {more}."
    )
