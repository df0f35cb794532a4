"""`tenure budgets`: the tree, with what each budget used and was due in the window."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from tenure.schemas.config.changes import Verb
from tenure.schemas.config.cluster import QueueOrder
from tenure.schemas.errors import BadInput
from tenure.schemas.http.budgets import CapsRequest, ChangeResult, PlannedChange
from tenure.schemas.wording import first_few, printable
from tenure.services.cli.commands.arguments import add_json, connect, duration, identifier
from tenure.services.cli.output.cluster import print_budgets, warn_of_starvation
from tenure.services.cli.output.phrases import format_time
from tenure.services.cli.output.tables import print_table
from tenure.services.cli.output.terminal import note, print_json
from tenure.services.client.client import Client


def configure_budgets(parser: ArgumentParser) -> None:
    parser.add_argument("--pool", help="in this pool alone (default: the GPUs of all, summed)")
    add_json(parser)


def run_budgets(args: Namespace) -> None:
    client = connect()
    budgets = client.budgets(args.pool)
    if args.json:
        print_json(budgets)
    else:
        print_budgets(budgets)
        warn_of_starvation(client)
        if orphans := [plan.number for plan in client.planned_changes() if plan.orphaned]:
            note(
                f"warning: the authors of planned changes ({first_few(orphans)}) no longer have "
                "the right to them. See `tenure budget changes`."
            )


# MERGED: `tenure budget`: a manager's changes to one budget, and what is planned and past.

CHANGES = {
    "create": (Verb.CREATE, "make a budget"),
    "set": (Verb.SET, "change a budget's weight, purpose, order or caps"),
    "move": (Verb.MOVE, "rename a budget or give it another parent, with its jobs and past use"),
    "close": (Verb.CLOSE, "take no new jobs, and remove the budget once it has none"),
    "reopen": (Verb.REOPEN, "take jobs again in a closed budget that is still there"),
    "add": (Verb.ADD_PEOPLE, "name members or managers"),
    "remove": (Verb.REMOVE_PEOPLE, "take members or managers off a budget and all in it"),
}
CAPS = {"gpus": "GPUs at once", "queued": "waiting jobs", "gpu_hours": "GPU-hours in any --period"}
DETAILS = ("weight", "pool", "purpose", "order", "to", "members", "managers")
NO_CAP = "none"


def configure_budget(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, help: str, perform: Callable[[Namespace], None]) -> ArgumentParser:
        added = actions.add_parser(name, help=help, description=help, allow_abbrev=False)
        added.set_defaults(perform=perform)
        add_json(added)
        return added

    for name, (verb, help) in CHANGES.items():
        _add_change(action(name, help, _change), verb)
    changes = action("changes", "list the changes that are to come, or to end", _changes)
    history = action("history", "show who changed what, and why", _history)
    for listing in (changes, history):
        listing.add_argument("budget", nargs="?", metavar="BUDGET", help="only in this subtree")
    history.add_argument("--limit", type=identifier, default=200, metavar="N", help="default: 200")
    call_off = action("call-off", "take back a planned change, or end one early", _call_off)
    call_off.add_argument("number", type=identifier, metavar="NUMBER", help="from `changes`")
    call_off.add_argument("--reason", default="", metavar="TEXT", help="why, for the history")


def run_budget(args: Namespace) -> None:
    args.perform(args)


def _add_change(parser: ArgumentParser, verb: Verb) -> None:
    add = parser.add_argument
    parser.set_defaults(verb=verb)
    add("budget", metavar="BUDGET", help="its whole path, such as language/eval")
    if verb is Verb.MOVE:
        add("to", metavar="NEW", help="its whole new path")
    if verb in (Verb.CREATE, Verb.SET):
        _add_settings(parser)
    if verb in (Verb.ADD_PEOPLE, Verb.REMOVE_PEOPLE):
        add("members", nargs="*", metavar="MEMBER")
    if verb is Verb.CREATE:
        add("--member", dest="members", action="append", metavar="NAME", help="may be repeated")
    if verb in (Verb.CREATE, Verb.ADD_PEOPLE, Verb.REMOVE_PEOPLE):
        add("--manager", dest="managers", action="append", metavar="NAME", help="may be repeated")
    add("--reason", default="", metavar="TEXT", help="why, for everyone to read")
    add("--start", metavar="TIME", help="2026-03-01T09:00, 14:30, or 2d from now")
    if verb not in (Verb.MOVE, Verb.CLOSE, Verb.REOPEN):
        add("--until", metavar="TIME", help="undo it then; a duration counts from now")


def _add_settings(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--weight", type=float, metavar="W", help="relative to its siblings' (at first: 1)")
    add("--pool", help="the weight is for this pool alone")
    add("--purpose", metavar="TEXT", help="what its GPU time is for")
    add("--order", choices=[order.value for order in QueueOrder], help="which job goes first")
    for cap, unit in CAPS.items():
        add(f"--max-{cap.replace('_', '-')}", type=_cap, metavar="N", help=f"{unit}, or {NO_CAP}")
    add("--period", type=duration, metavar="D", help="default: 30d")


def _cap(text: str) -> int | str:
    return NO_CAP if text.lower() == NO_CAP else identifier(text)


def _change(args: Namespace) -> None:
    client, given = connect(), vars(args)
    details = {name: given[name] for name in DETAILS if given.get(name) is not None}
    times = {"start": args.start, "until": given.get("until")}
    result = client.change_budget(
        args.verb, args.budget, reason=args.reason, caps=_caps(client, args), **times, **details
    )
    plans = client.planned_changes(args.budget) if result.number and not args.json else []
    _print_result(result, args, next((p for p in plans if p.number == result.number), None))


def _caps(client: Client, args: Namespace) -> dict[str, Any] | None:
    """A change holds all the caps, so those that no flag names are sent as they are."""
    flags = {cap: vars(args).get(cap) for cap in CapsRequest.__struct_fields__}
    given = {cap: None if n == NO_CAP else n for cap, n in flags.items() if n is not None}
    if not given:
        return None
    budget = next((each for each in client.budgets() if each.name == args.budget), None)
    caps = budget and budget.lasting_caps
    kept = {cap: getattr(caps, cap) for cap in flags} if caps else {}
    if given.keys() == {"period"} and kept.get("max_gpu_hours") is None:
        raise BadInput("--period is that of a cap on GPU-hours. Give --max-gpu-hours too.")
    return kept | given


def _call_off(args: Namespace) -> None:
    _print_result(connect().call_off(args.number, args.reason), args)


def _print_result(result: ChangeResult, args: Namespace, plan: PlannedChange | None = None) -> None:
    if args.json:
        print_json(result)
        return
    if plan:
        start = "now" if plan.in_force else format_time(plan.start)
        end = "" if plan.until is None else f" until {format_time(plan.until)}"
        print(printable(f"change {plan.number}, from {start}{end}: {plan.text}"), flush=True)
    else:
        print(printable(f"{'done' if result.changed else 'so already'}: {result.text}"), flush=True)
    for each in result.notes:
        note(f"note: {each}")


def _changes(args: Namespace) -> None:
    plans = connect().planned_changes(args.budget)
    if args.json:
        print_json(plans)
    elif plans:
        print_table((">NUMBER", "FROM", "UNTIL", "BY", "CHANGE"), map(_planned_row, plans))
    else:
        note("No change is planned.")


def _planned_row(plan: PlannedChange) -> tuple[object, ...]:
    start, end = (
        "in force" if plan.in_force else format_time(plan.start),
        plan.until and format_time(plan.until),
    )
    warning = f" [{plan.by} no longer has the right to make it]" if plan.orphaned else ""
    return plan.number, start, end, plan.by, _with_reason(plan.text, plan.reason) + warning


def _history(args: Namespace) -> None:
    past = connect().past_changes(args.budget, args.limit)
    if args.json:
        print_json(past)
    elif past:
        rows = (
            (format_time(c.time), c.by or None, _with_reason(c.text, c.reason)) for c in past[::-1]
        )
        print_table(("TIME", "BY", "CHANGE"), rows)
    else:
        note("There is no such change. `tenure budgets` shows the budgets' names.")


def _with_reason(text: str, reason: str) -> str:
    return f"{text} ({reason})" if reason else text
