"""`scontrol`: shows jobs, pools and hosts, and holds, releases, requeues and changes jobs.

Most batch scripts start with `show hostnames`, which needs no cluster. To keep that fast, the other
verbs import their modules only when they are used.
"""

import os
from collections.abc import Callable, Iterator

from tenure.schemas.errors import BadInput
from tenure.schemas.host_lists import expand_hosts
from tenure.services.slurm.notation import compress_hosts, sorted_hosts
from tenure.services.slurm.options import ONE_CLUSTER, FlagParser, Flags, flags

OPTIONS = FlagParser(
    "scontrol show job|partition|node|config|hostnames|hostlist [NAME]\n"
    "       scontrol hold|release|requeue ID...\n"
    "       scontrol update JobId=ID KEY=VALUE...\n"
    "       scontrol ping",
    flags("o/oneliner d/details a/all Q/quiet v/verbose json"),
    ONE_CLUSTER,
    flags("yaml", refused="use --json"),
)
HOST_LISTS: dict[str, Callable[[list[str]], list[str]]] = {
    "hostnames": lambda hosts: hosts,
    "hostlist": lambda hosts: [compress_hosts(hosts)],
    "hostlistsorted": lambda hosts: [compress_hosts(sorted_hosts(hosts))],
}
ENTITIES = ("jobs", "jobid", "partitions", "partitionname", "nodes", "nodename", "config")
VERBS = ("hold", "uhold", "release", "requeue", "update")


def run(words: list[str]) -> None:
    given, others = OPTIONS.read(words)
    verb, *rest = others or [""]
    if verb.lower() == "show" and rest:
        for line in _show([*rest[0].split("=", 1), *rest[1:]], given):
            print(line)
    elif verb.lower() in (*VERBS, "ping"):
        from tenure.services.slurm import job_control

        job_control.run(verb.lower(), rest)
    else:
        raise BadInput(
            f"`scontrol {' '.join(others[:1])}` is not supported. Use show, ping or "
            f"{', '.join(VERBS)}. For hosts, see `tenure drain`."
        )


def _show(words: list[str], given: Flags) -> Iterator[str]:
    start, name = words[0].lower(), ",".join(words[1:])
    matches = (each for each in (*HOST_LISTS, *ENTITIES) if each.startswith(start))
    entity = next(matches, "") if len(start) > 2 else ""
    if entity in HOST_LISTS:
        if not (hosts := expand_hosts(name or os.environ.get("SLURM_JOB_NODELIST", ""))):
            raise BadInput("host list is empty. Give one, or run this in a job.")
        yield from HOST_LISTS[entity](hosts)
    elif entity:
        from tenure.services.slurm.listing import descriptions

        if "json" in given:
            descriptions.print_as_json(entity, name)
        else:
            yield from descriptions.show(entity, name, "oneliner" in given)
    else:
        raise BadInput(
            f"`scontrol show {words[0]}` is not supported. "
            f"Use job, partition, node, config, {', '.join(HOST_LISTS)}."
        )
