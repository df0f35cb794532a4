"""`sinfo`: pools and their hosts. Hosts that look alike in the chosen columns share a row."""

from collections.abc import Callable
from typing import NamedTuple

from tenure.schemas.errors import BadInput
from tenure.schemas.host_lists import expand_hosts
from tenure.schemas.hosts import HostState
from tenure.schemas.http.hosts import HostView
from tenure.services.client.client import Client
from tenure.services.slurm.listing import as_json, nodes
from tenure.services.slurm.listing.tables import Field, TableFormat
from tenure.services.slurm.notation import compress_hosts, sorted_hosts
from tenure.services.slurm.options import (
    CLUSTER,
    ONE_CLUSTER,
    FlagParser,
    Flags,
    env_flags,
    flags,
    split_flag,
)

OPTIONS = FlagParser(
    "sinfo [FLAGS]",
    flags("p/partition= n/nodes= t/states= d/dead r/responding a/all e/exact v/verbose hide local"),
    flags("o/format= O/Format= l/long N/Node s/summarize R/list-reasons h/noheader S/sort="),
    ONE_CLUSTER,
    flags("T/reservation", refused="see `tenure why` for a job's, and `tenure hosts`"),
    flags("i/iterate=", refused="use `watch sinfo`"),
    flags("json"),
    flags("yaml", refused="use --json"),
)
# The first format whose flags are all given is used. {P} and {N} are the widths of names.
FORMATS = {
    ("list-reasons",): "%20E %9u %19H %N",
    ("summarize",): "%{P}P %.5a %.10l %.16F %N",
    ("Node", "long"): "%{N}N %.6D %.{P}P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
    ("Node",): "%{N}N %.6D %.{P}P %6t",
    ("long",): "%{P}P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
    (): "%{P}P %.5a %.10l %.6D %.6t %N",
}
SUMMED = "NDCAF"  # These columns add hosts up, and so never put them in different rows.


class Row(NamedTuple):
    pool: str
    is_default: bool
    hosts: list[HostView]


def _of_host(value: Callable[[HostView], object], if_none: str = "n/a") -> Callable[[Row], object]:
    return lambda row: value(row.hosts[0]) if row.hosts else if_none


def _always(text: str) -> Callable[[Row], str]:
    return lambda _: text


def _reason(host: HostView) -> str:
    return "none" if host.state == HostState.READY else host.reason


def _totals(row: Row, amount: Callable[[HostView], tuple[int, int]]) -> list[int]:
    """Allocated, idle, other and total. `amount` gives a host's allocated and total."""
    held, total = (sum(amount(host)[i] for host in row.hosts) for i in (0, 1))
    ready = (amount(host) for host in row.hosts if host.state == HostState.READY)
    idle = sum(has - holds for holds, has in ready)
    return [held, idle, total - held - idle, total]


def _nodes(row: Row, figures: int) -> str:
    return "/".join(map(str, _totals(row, lambda host: (bool(host.jobs), 1))[:figures]))


def _cpus(row: Row) -> str:
    return "/".join(map(str, _totals(row, lambda host: (nodes.cpus_held(host), host.cpus))))


FIELDS: list[Field[Row]] = [
    Field("P", "partition", "PARTITION", lambda r: r.pool + "*" * r.is_default),
    Field("R", "partitionname", "PARTITION", lambda r: r.pool),
    Field(
        "N", "nodelist", "NODELIST", lambda r: compress_hosts(sorted_hosts(h.name for h in r.hosts))
    ),
    Field("n", "nodehost", "HOSTNAMES", _of_host(lambda h: h.name)),
    Field("D", "nodes", "NODES", lambda r: len(r.hosts)),
    Field("A", "nodeai", "NODES(A/I)", lambda r: _nodes(r, 2)),
    Field("F", "nodeaiot", "NODES(A/I/O/T)", lambda r: _nodes(r, 4)),
    Field("C", "cpusstate", "CPUS(A/I/O/T)", _cpus),
    Field("T", "statelong", "STATE", _of_host(nodes.state_of)),
    Field("t", "statecompact", "STATE", _of_host(lambda h: nodes.SHORT_STATES[nodes.state_of(h)])),
    Field("E", "reason", "REASON", _of_host(_reason)),
    Field("c", "cpus", "CPUS", _of_host(lambda h: h.cpus, "0")),
    Field("z", "socketcorethread", "S:C:T", _of_host(lambda h: f"{h.cpus}:1:1")),
    Field("m", "memory", "MEMORY", _of_host(lambda h: h.memory_mib, "0")),
    Field("e", "freemem", "FREE_MEM", _of_host(lambda h: h.memory_mib - h.memory_held_mib)),
    Field("", "allocmem", "ALLOCMEM", _of_host(lambda h: h.memory_held_mib)),
    Field("G", "gres", "GRES", _of_host(nodes.all_gres_of, "(null)")),
    Field("", "gresused", "GRES_USED", _of_host(lambda h: nodes.gres_of(h, nodes.gpus_held(h)))),
    Field("f", "features", "AVAIL_FEATURES", _of_host(nodes.features_of, "(null)")),
    Field("b", "features_act", "ACTIVE_FEATURES", _of_host(nodes.features_of, "(null)")),
]
_FIXED = (
    ("a", "available", "AVAIL", "up"),
    ("l", "time", "TIMELIMIT", "infinite"),
    ("L", "defaulttime", "DEFAULTTIME", "n/a"),
    ("s", "size", "JOB_SIZE", "1-infinite"),
    ("r", "root", "ROOT", "no"),
    ("h", "oversubscribe", "OVERSUBSCRIBE", "NO"),
    ("g", "groups", "GROUPS", "all"),
    ("d", "disk", "TMP_DISK", "0"),
    ("w", "weight", "WEIGHT", "1"),
    ("u", "user", "USER", "Unknown"),
    ("H", "timestamp", "TIMESTAMP", "Unknown"),
    ("V", "cluster", "CLUSTER", CLUSTER),
)
FIELDS += (Field(letter, name, title, _always(text)) for letter, name, title, text in _FIXED)


def run(words: list[str]) -> None:
    given, others = OPTIONS.read(words)
    if others:
        raise BadInput(f"Unknown arguments: {' '.join(others)}. Name hosts with -n.")
    given = env_flags("SINFO_", "partition sort" + ("" if given else " format")) | given
    pools = _pools(Client(), given)
    if "json" in given:
        as_json.print_json("nodes", (as_json.of_node(host) for row in pools for host in row.hosts))
        return
    widths = {
        "P": max([9, *(len(row.pool) + row.is_default for row in pools)]),
        "N": max([9, *(len(host.name) for row in pools for host in row.hosts)]),
    }
    style = next(form for needed, form in FORMATS.items() if all(f in given for f in needed))
    form = TableFormat(FIELDS, given, style.format(**widths))
    rows = _grouped(pools, form, each_alone="Node" in given)
    form.print(rows, default_order="N" if "Node" in given else "")


def _pools(client: Client, given: Flags) -> list[Row]:
    pools, hosts = client.pools(), client.hosts()
    default = nodes.default_pool(pools)
    names, states = set(expand_hosts(given.get("nodes", ""))), _states(given)
    hosts = [h for h in hosts if h.name in (names or {h.name}) and nodes.state_of(h) in states]
    chosen = [p.name for p in pools if p.name in (split_flag(given, "partition") or [p.name])]
    rows = [Row(name, name == default, [h for h in hosts if h.pool == name]) for name in chosen]
    rows.sort(key=lambda row: not row.is_default)
    return [row for row in rows if row.hosts or not {"Node", "list-reasons"} & given.keys()]


def _states(given: Flags) -> set[str]:
    states = set(nodes.SHORT_STATES)
    if asked := [word.lower() for word in split_flag(given, "states")]:
        states = {s for s in states if s.startswith(tuple(asked)) or nodes.SHORT_STATES[s] in asked}
    if "list-reasons" in given:
        states -= {"idle", "mixed", "allocated"}
    if "responding" in given:
        states -= {"down*"}
    return states & {"down*"} if "dead" in given else states


def _grouped(pools: list[Row], form: TableFormat[Row], each_alone: bool) -> list[Row]:
    key_fields = [c.field for c in form.columns if c.field.letter not in tuple(SUMMED)]
    rows: dict[object, Row] = {}
    for pool in pools:
        for hosts in [[host] for host in pool.hosts] or [[]]:
            one = pool._replace(hosts=hosts)
            key = hosts[0].name if each_alone else tuple(field.value(one) for field in key_fields)
            rows.setdefault(key, pool._replace(hosts=[])).hosts.extend(hosts)
    return list(rows.values())
