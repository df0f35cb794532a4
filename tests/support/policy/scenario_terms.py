"""Reads the `name=value` terms of a scenario's commands. In a label, `:` stands for `=`."""

from tenure.schemas.endpoints import parse_named_port
from tenure.schemas.hosts import NVLINK, Device, HostSpec
from tenure.schemas.jobs import After, Array, Awaited, Command, JobRequest, Span, Suspend
from tenure.schemas.needs import DeviceNeed, Needs, Packing
from tenure.schemas.options.declarations import ROLES
from tenure.schemas.units import HOUR, MINUTE, SECOND, parse_duration, parse_size, parts_of

DURATIONS = {"min_runtime", "time_limit", "grace", "work", "window", "period"}
DURATIONS |= {"idle_after", "join_timeout", "retry_after", "spending_period", "max_min_runtime"}
DURATIONS |= {"default_min_runtime", "idle_check_interval", "idle_check_timeout"}
WEBHOOK = "http://127.0.0.1/"


def time_of(clock):
    parts = zip(map(int, clock.split(":")), (HOUR, MINUTE, SECOND), strict=False)
    return sum(count * unit for count, unit in parts)


def range_of(ids):
    first, _, last = ids.partition("-")
    return range(int(first), int(last or first) + 1)


def values(terms):
    def value(name, text):
        if name in DURATIONS:
            return parse_duration(text)
        return int(text) if text.isdigit() else {"yes": True, "no": False}.get(text, text)

    return {name: value(name, text) for name, text in terms.items()}


def listed(text):
    return tuple(text.replace("!:", "!=").replace(":", "=").split(","))


NEEDS = {
    "part": ("gpu_part", lambda text: parts_of(float(text))),
    "gpu_memory": ("gpu_memory_mib", parse_size),
    "cpus": ("millicpus", lambda text: parts_of(float(text))),
    "memory": ("memory_mib", parse_size),
    "hosts": ("hosts", int),
    "model": ("gpu_models", listed),
    "labels": ("labels", listed),
    "fpgas": ("devices", lambda text: (DeviceNeed("fpga", int(text)),)),
    "within": ("within", str),
    "host_packing": ("host_packing", Packing),
    "gpu_packing": ("gpu_packing", Packing),
    "exclusive": ("exclusive", lambda text: text == "yes"),
    "roles_apart": ("roles_apart", lambda text: text == "yes"),
}


def request_of(terms):
    terms = dict(terms)
    needs = {NEEDS[name][0]: NEEDS[name][1](terms.pop(name)) for name in NEEDS if name in terms}
    given = {"user": f"{terms.get('budget', 'some')}-user", "needs": Needs(**needs)}
    given |= {"saves_work": True, "suspend": Suspend(terms.pop("suspend", "auto"))}
    if "pools" in terms:
        given["pools"] = listed(terms.pop("pools"))
    if "array" in terms:
        indices, _, limit = terms.pop("array").partition("%")
        tasks = range_of(indices)
        given["array"] = Array((Span(tasks[0], tasks[-1]),), int(limit or 0))
    if terms.pop("webhook", None):
        given["command"] = Command(("true",), "/", webhook=WEBHOOK)
    if timeout := terms.pop("stall_timeout", None):
        given["command"] = Command(("true",), "/", stall_timeout=parse_duration(timeout))
    if roles := terms.pop("roles", None):  # as in trainer,gpus:8,leader+reward,cpus:2
        line = roles.replace("+", ";").replace(",", " ").replace(":", "=")
        given["roles"] = ROLES.to_stored(ROLES.from_text(line))
        given["gpus"] = sum(role.gpus for role in given["roles"])
    if endpoint := terms.pop("endpoint", None):
        given["command"] = Command(("true",), "/", endpoints=(parse_named_port(endpoint),))
    if begin := terms.pop("begin", None):
        given["begin"] = time_of(begin)
    awaited = ((each, terms.pop(f"after_{each}", None)) for each in Awaited)
    given["after"] = tuple(After(int(job), each) for each, job in awaited if job)
    return JobRequest(**given | values(terms))


def spec_of(name, gpus, cpus="2", aside="2", memory="0M", gpu_memory="0M", **terms):
    """`nvlinks=0+2,1+3` joins those pairs."""
    pairs = [set(map(int, pair.split("+"))) for pair in listed(terms.get("nvlinks", "0"))]
    links = [[NVLINK * ({a, b} in pairs and a != b) for b in range(gpus)] for a in range(gpus)]
    return HostSpec(
        *(name, gpus, int(cpus), terms.get("model", "")),
        pool=terms.get("pool", "default"),
        memory_mib=parse_size(memory),
        gpu_memory_mib=parse_size(gpu_memory),
        labels=listed(terms["labels"]) if "labels" in terms else (),
        links=tuple(map(tuple, links)) if "nvlinks" in terms else (),
        devices=tuple(Device("fpga", str(n)) for n in range(int(terms.get("fpgas", 0)))),
        cpus_aside=int(aside),
        only_account=terms.get("only_account", ""),
        refuses_root="refuses_root" in terms,
        suspend_kind=terms.get("suspends", ""),
        suspends_gpus="suspends" in terms,
        has_real_gpus="real_gpus" in terms,
    )
