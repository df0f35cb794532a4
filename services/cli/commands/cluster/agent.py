"""`tenure agent`: joins this machine to a cluster as a host, and runs the jobs placed on it."""

import asyncio
import os
import re
from argparse import ArgumentParser, Namespace
from contextlib import AsyncExitStack
from itertools import islice
from pathlib import Path

from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import HostSpec
from tenure.schemas.system.text_files import read_lines
from tenure.schemas.wording import plural
from tenure.services.agent.account_mode import AccountMode
from tenure.services.agent.agent import run_agents
from tenure.services.cli.commands.cluster.host_flags import add_host_flags, host_from
from tenure.services.cli.commands.runtime_flags import account_mode, add_account_flag
from tenure.services.runtime.home_files import ROOT_AGENT_FOLDER, default_agent_folder
from tenure.services.runtime.process import announce, run_until_stopped
from tenure.streams.log import Log

MAX_TOKEN_FILE_LINES = 100
HOW_TO_GET_A_TOKEN = "An administrator makes one with `tenure token create --host NAME`."


def configure_agent(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--url",
        default=os.environ.get("TENURE_URL"),
        help="the API, such as https://head.example:8443 (default: $TENURE_URL)",
    )
    token = parser.add_mutually_exclusive_group()
    token.add_argument("--token-file", type=Path, metavar="FILE", help="read the token from here")
    token.add_argument(
        "--token",
        help="this host's token; `ps` shows it briefly at start-up (default: $TENURE_TOKEN)",
    )
    parser.add_argument(
        "--ca-file",
        type=Path,
        metavar="FILE",
        default=os.environ.get("TENURE_CA_FILE") or None,
        help="the certificate to trust for the API (default: $TENURE_CA_FILE, else the system's)",
    )
    parser.add_argument(
        "--state",
        type=Path,
        metavar="FOLDER",
        help="where to keep records and output, on a local disk (default: $TENURE_HOME/agents/NAME"
        f" or ~/.tenure/agents/NAME; for root with no $TENURE_HOME, {ROOT_AGENT_FOLDER})",
    )
    parser.add_argument(
        "--kafka",
        metavar="HOST:PORT",
        help="take commands from Kafka and report there; the API is still needed",
    )
    add_account_flag(parser)
    add_host_flags(parser)


def run_agent(args: Namespace) -> None:
    if not args.url:
        raise BadInput("there is no address. Give the API's with --url, or set TENURE_URL.")
    run_until_stopped(_serve(args, _read_token(args)))


async def _serve(args: Namespace, token: str) -> None:
    host, machine = await host_from(args)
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
            folder=args.state or default_agent_folder(host.name),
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
        source = str(args.token_file)
        token = "".join(islice(read_lines(args.token_file), MAX_TOKEN_FILE_LINES))
    elif token := args.token or os.environ.get("TENURE_TOKEN", ""):
        source = "--token" if args.token else "TENURE_TOKEN"
    else:
        raise BadInput(f"there is no token. Give --token-file. {HOW_TO_GET_A_TOKEN}")
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise BadInput(f"{source} must hold a token and nothing else. {HOW_TO_GET_A_TOKEN}")
    return token.strip()


async def _open_kafka(bootstrap: str) -> Log:
    from tenure.streams.kafka.log import KafkaLog  # It is slow to load, and seldom needed.
    from tenure.streams.kafka.settings import KafkaSettings

    return await KafkaLog.open(KafkaSettings.from_environment(bootstrap), create=False)
