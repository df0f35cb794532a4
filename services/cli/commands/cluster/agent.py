"""`tenure agent`: joins this machine to a cluster as a host, and runs the jobs placed on it.

The host is described by the flags and by what is discovered, or by the flags alone if pretend.
"""

import asyncio
import os
import re
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec.structs import replace

from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import DEFAULT_POOL, Device, HostSpec, host_faults
from tenure.schemas.units import MiB, parse_size
from tenure.schemas.wording import plural
from tenure.services.agent.account_mode import AccountMode
from tenure.services.agent.agent import run_agents
from tenure.services.agent.discovery.machine import LocalMachine, discover_machine, machine_name
from tenure.services.agent.links.host_token import (
    HOW_TO_GET_ONE,
    JOINED,
    HostToken,
    checked_token,
    read_token_file,
    saved_token_file,
)
from tenure.services.agent.linux.cgroups import Cgroups, find_cgroups, open_cgroups
from tenure.services.agent.linux.device_filter import device_number
from tenure.services.cli.commands.runtime_flags import account_mode, add_account_flag
from tenure.services.runtime.home_files import ROOT_AGENT_FOLDER, default_agent_folder
from tenure.services.runtime.process import announce, run_until_stopped
from tenure.streams.log import Log

PRETEND_FLAGS = ("gpus", "cpus", "gpu_model", "gpu_memory")
DEVICE_EXAMPLE = "fpga:0,path=/dev/xdma0,model=u250"


def configure_agent(parser: ArgumentParser) -> None:
    add, add_token = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    meaning = "the API, such as https://head.example:8443 (default: $TENURE_URL)"
    add("--url", default=os.environ.get("TENURE_URL"), help=meaning)
    meaning = "read the token from here, and again whenever the file changes"
    add_token("--token-file", type=Path, metavar="FILE", help=meaning)
    meaning = "a host's or a join token; `ps` shows it briefly at start-up (default: $TENURE_TOKEN)"
    add_token("--token", help=meaning)
    meaning = "the certificate to trust for the API (default: $TENURE_CA_FILE, else the system's)"
    ca_file = os.environ.get("TENURE_CA_FILE") or None
    add("--ca-file", type=Path, metavar="FILE", default=ca_file, help=meaning)
    meaning = (
        "where to keep records and output, on a local disk (default: $TENURE_HOME/agents/NAME"
        f" or ~/.tenure/agents/NAME; for root with no $TENURE_HOME, {ROOT_AGENT_FOLDER})"
    )
    add("--state", type=Path, metavar="FOLDER", help=meaning)
    meaning = "get assignments from Kafka and report there; the API is still needed"
    add("--kafka", metavar="HOST:PORT", help=meaning)
    add_account_flag(parser)
    _add_host_flags(parser)


def _add_host_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the host").add_argument
    add("--name", help="this host's name (default: the machine's, up to a dot)")
    add("--pool", default=DEFAULT_POOL, help="the pool that it joins (default: %(default)s)")
    add("--label", action="append", default=[], help="such as rack=r7; may be repeated")
    metavar = "NAME:ID[,path=FILE][,LABEL...]"
    meaning = f"offer a device, such as {DEVICE_EXAMPLE}; may be repeated"
    add("--device", action="append", default=[], metavar=metavar, help=meaning)
    add("--cpus-aside", type=int, metavar="N", help="CPUs to set aside for jobs with no GPU")
    add("--memory", metavar="SIZE", help="memory to offer, such as 900G (default: 95%% of all)")
    add("--address", help="where other hosts reach it (default: its address towards the API)")
    add(
        "--cgroup",
        metavar="FOLDER",
        help="the cgroup that confines runs, or `none` (default for root: tenure-runs.scope, "
        "or /sys/fs/cgroup/tenure if there is no systemd)",
    )
    add = parser.add_argument_group("a pretend host, whose jobs are real processes").add_argument
    add("--pretend", action="store_true", help="offer simulated GPUs and CPUs")
    add("--gpus", type=int, metavar="N", help="how many GPUs (default: 0)")
    add("--cpus", type=int, metavar="N", help="how many CPUs (default: 1)")
    add("--gpu-model", metavar="TEXT", help="the GPUs' model, such as H100")
    add("--gpu-memory", metavar="SIZE", help="each GPU's memory, such as 80G")


def run_agent(args: Namespace) -> None:
    if not args.url:
        raise BadInput("there is no address. Give the API's with --url, or set TENURE_URL.")
    name = machine_name() if args.name is None else args.name
    folder = args.state or default_agent_folder(name)
    try:
        given = _read_token(args)
    except BadInput:
        if not os.access(saved_token_file(folder, name), os.R_OK):
            raise
        given = JOINED  # It has a token of its own, so the join token's file may be gone.
    run_until_stopped(_serve(args, HostToken(given, name, folder, args.token_file), folder))


async def _serve(args: Namespace, token: HostToken, folder: Path) -> None:
    host, machine = await _host_from(args)
    joined, accounts = asyncio.Event(), account_mode(args, AccountMode.OWNERS)
    async with AsyncExitStack() as stack:
        log = await _open_kafka(args.kafka) if args.kafka else None
        if log is not None:
            stack.push_async_callback(log.close)
        stack.callback(asyncio.create_task(_announce_joining(host, accounts, joined)).cancel)
        await run_agents(
            [host],
            url=args.url,
            token=token,
            folder=folder,
            ca_file=args.ca_file,
            log=log,
            joined=joined,
            accounts=accounts,
            machine=machine,
        )


async def _announce_joining(host: HostSpec, accounts: AccountMode, joined: asyncio.Event) -> None:
    announce(accounts.describe())
    if host.isolation:
        announce(f"Runs are isolated by: {host.isolation}.")
    await joined.wait()
    model = f" ({host.gpu_model})" if host.gpu_model else ""
    gpus, cpus = plural(host.gpus, "GPU"), plural(host.cpus, "CPU")
    announce(f"ready: {host.name} has joined with {gpus}{model} and {cpus}")


def _read_token(args: Namespace) -> str:
    if args.token_file is not None:
        return read_token_file(args.token_file)
    if token := args.token or os.environ.get("TENURE_TOKEN", ""):
        return checked_token(token, "--token" if args.token else "TENURE_TOKEN")
    raise BadInput(f"there is no token. Give --token-file. {HOW_TO_GET_ONE}")


async def _open_kafka(bootstrap: str) -> Log:
    from tenure.streams.kafka.log import KafkaLog  # It is slow to load, and seldom needed.
    from tenure.streams.kafka.settings import KafkaSettings

    return await KafkaLog.open(KafkaSettings.from_environment(bootstrap), create=False)


async def _host_from(args: Namespace) -> tuple[HostSpec, LocalMachine | None]:
    """Return the host's description, and the machine behind it unless it is a pretend host."""
    spec, machine = _declared(args), None
    if args.pretend:
        spec = _with_pretend_parts(spec, args)
    else:
        _check_real(spec, args)
        spec, machine = await discover_machine(spec, args.url, _cgroups(args.cgroup))
    if fault := next(host_faults(spec), None):
        raise BadInput(f"this host cannot join: {fault}")
    return spec, machine


def _declared(args: Namespace) -> HostSpec:
    # Devices are sorted because a host loses its runs if their order changes between two starts.
    devices = sorted(map(_device, args.device), key=_natural_order)
    if twice := _first_duplicate(f"{device.name}:{device.id}" for device in devices):
        raise BadInput(f"--device {twice} is given twice. Give each device an id of its own.")
    if args.address is not None and not re.fullmatch(r"[\w.:%-]+", args.address, re.ASCII):
        raise BadInput(
            f"--address {args.address!r} is not a name or IP address. Use one like 10.0.0.7."
        )
    return HostSpec(
        machine_name() if args.name is None else args.name,
        gpus=0,
        cpus=1,
        pool=args.pool,
        memory_mib=_size("--memory", args.memory),
        labels=_labels(args.label),
        devices=tuple(devices),
        cpus_aside=args.cpus_aside,
        address=args.address or "",
    )


def _with_pretend_parts(spec: HostSpec, args: Namespace) -> HostSpec:
    if args.cgroup is not None:
        raise BadInput("a pretend host has no cgroups. Leave out --cgroup or --pretend.")
    return replace(
        spec,
        gpus=args.gpus or 0,
        cpus=1 if args.cpus is None else args.cpus,
        gpu_model=args.gpu_model or "",
        gpu_memory_mib=_size("--gpu-memory", args.gpu_memory),
    )


def _check_real(spec: HostSpec, args: Namespace) -> None:
    for name in PRETEND_FLAGS:
        if getattr(args, name) is not None:
            flag = f"--{name.replace('_', '-')}"
            raise BadInput(f"{flag} describes a pretend host. Add --pretend, or leave it out.")
    for device in spec.devices:
        if device.path and not (Path(device.path).is_absolute() and device_number(device.path)):
            raise BadInput(
                f"{device.path} is not a device file, so {device.name}:{device.id} cannot be "
                "offered. Give its full path, and check that its driver is loaded."
            )


def _cgroups(flag: str | None) -> Cgroups | None:
    if flag is None:
        return find_cgroups()
    return None if flag == "none" else open_cgroups(Path(flag))


def _device(text: str) -> Device:
    head, *rest = (part.strip() for part in text.split(","))
    name, _, id = (part.strip() for part in head.partition(":"))  # An id may be a PCI address.
    if not name or not id:
        raise BadInput(f"--device {text!r} needs a name and an id. Write it like {DEVICE_EXAMPLE}.")
    labels = _labels(rest)
    paths = [label for label in labels if label.startswith("path=")]
    others = tuple(label for label in labels if label not in paths)
    return Device(name, id, others, paths[0].removeprefix("path=") if paths else "")


def _natural_order(device: Device) -> tuple[str, int, str]:
    return device.name, len(device.id), device.id


def _labels(labels: list[str]) -> tuple[str, ...]:
    for label in labels:
        if label != "=".join(part.strip() for part in label.split("=")) or "," in label:
            raise BadInput(f"{label!r} is not a label. Give one at a time, like --label rack=r7.")
    if twice := _first_duplicate(label.partition("=")[0] for label in set(labels)):
        raise BadInput(f"the label {twice!r} is given two values. Give it one.")
    return tuple(sorted(set(labels)))


def _first_duplicate(names: Iterable[str]) -> str | None:
    return min((name for name, count in Counter(names).items() if count > 1), default=None)


def _size(flag: str, text: str | None) -> MiB:
    try:
        return 0 if text is None else parse_size(text)
    except BadInput as error:
        raise BadInput(f"{flag}: {error}") from None
