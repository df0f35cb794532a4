"""`tenure budgets` shows the tree. `tenure budget` changes one budget, now or at a planned time."""

from argparse import ArgumentParser, Namespace
from typing import Any

from tenure.schemas.config.changes import Verb
from tenure.schemas.config.cluster import QueueOrder
from tenure.schemas.errors import BadInput
from tenure.schemas.http.budgets import CapsRequest, ChangeResult, PastChange, PlannedChange
from tenure.schemas.wording import first_few
from tenure.services.cli.commands.arguments import (
    actions_of,
    add_json,
    add_reason,
    connect,
    duration,
    whole_number,
)
from tenure.services.cli.output.cluster import print_budgets, warn_of_starvation
from tenure.services.cli.output.phrases import format_time
from tenure.services.cli.output.tables import print_table
from tenure.services.cli.output.terminal import (
    note,
    print_json,
    print_line,
    print_notes,
    print_result,
)
from tenure.services.client.client import Client

CHANGES = {
    "create": (Verb.CREATE, "create a budget"),
    "set": (Verb.SET, "change a budget's weight, purpose, order or caps"),
    "move": (Verb.MOVE, "rename a budget or give it another parent, with its jobs and past use"),
    "close": (Verb.CLOSE, "refuse new jobs, and remove the budget once it has none"),
    "reopen": (Verb.REOPEN, "accept jobs again in a closed budget that is not yet removed"),
    "add": (Verb.ADD_PEOPLE, "add members or managers"),
    "remove": (Verb.REMOVE_PEOPLE, "remove members or managers from a budget and its subtree"),
}
CAPS = {"gpus": "GPUs at once", "queued": "waiting jobs", "gpu_hours": "GPU-hours in any --period"}
DETAILS = ("weight", "pool", "purpose", "order", "to", "members", "managers")
NO_CAP = "none"


def configure_budgets(parser: ArgumentParser) -> None:
    parser.add_argument("--pool", help="only this pool (default: the sum of all pools)")
    add_json(parser)


def run_budgets(args: Namespace) -> None:
    client = connect()
    budgets = client.budgets(args.pool)
    if args.json:
        print_json(budgets)
    else:
        print_budgets(budgets)
        warn_of_starvation(client)
        if orphaned := [plan.number for plan in client.planned_changes() if plan.orphaned]:
            note(
                f"warning: the authors of planned changes ({first_few(orphaned)}) no longer have "
                "the right to make them. See `tenure budget changes`."
            )


def configure_budget(parser: ArgumentParser) -> None:
    add_action = actions_of(parser)
    for name, (verb, summary) in CHANGES.items():
        _add_change(add_action(name, _change, summary), verb)
    changes = add_action("changes", _list_planned, "list the changes that are yet to start or end")
    history = add_action("history", _list_history, "show who changed what, from what, and why")
    for listing in (changes, history):
        listing.add_argument("budget", nargs="?", metavar="BUDGET", help="only in this subtree")
    meaning = "show only the latest N changes (default: 200)"
    history.add_argument("--limit", type=whole_number, default=200, metavar="N", help=meaning)
    call_off = add_action("call-off", _call_off, "cancel a planned change, or end one early")
    call_off.add_argument("number", type=whole_number, metavar="NUMBER", help="as in `changes`")
    add_reason(call_off)


def _add_change(parser: ArgumentParser, verb: Verb) -> None:
    add = parser.add_argument
    parser.set_defaults(verb=verb)
    add("budget", metavar="BUDGET", help="its full path, such as language/eval")
    if verb is Verb.MOVE:
        add("to", metavar="NEW", help="its new full path")
    if verb in (Verb.CREATE, Verb.SET):
        _add_settings(parser)
    if verb in (Verb.ADD_PEOPLE, Verb.REMOVE_PEOPLE):
        add("members", nargs="*", metavar="MEMBER")
    if verb is Verb.CREATE:
        add("--member", dest="members", action="append", metavar="NAME", help="may be repeated")
    if verb in (Verb.CREATE, Verb.ADD_PEOPLE, Verb.REMOVE_PEOPLE):
        add("--manager", dest="managers", action="append", metavar="NAME", help="may be repeated")
    add_reason(parser, "why, for everyone to read")
    add("--start", metavar="TIME", help="make it at 2026-03-01T09:00, at 14:30, or 2d from now")
    if verb not in (Verb.MOVE, Verb.CLOSE, Verb.REOPEN):
        add("--until", metavar="TIME", help="undo it then; a duration counts from now")


def _add_settings(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--weight", type=float, metavar="W", help="relative to its siblings' (a new budget has 1)")
    add("--pool", help="set the weight for this pool only")
    add("--purpose", metavar="TEXT", help="what its GPU time is for")
    add("--order", choices=[order.value for order in QueueOrder], help="the order of its queue")
    for cap, unit in CAPS.items():
        meaning = f"the most {unit}, or `{NO_CAP}` for no cap"
        add(f"--max-{cap.replace('_', '-')}", type=_cap, metavar="N", help=meaning)
    add("--period", type=duration, metavar="D", help="the period of --max-gpu-hours (default: 30d)")


def _cap(text: str) -> int | str:
    return NO_CAP if text.lower() == NO_CAP else whole_number(text)


def _change(args: Namespace) -> None:
    client, given = connect(), vars(args)
    details = {name: given[name] for name in DETAILS if given.get(name) is not None}
    times = {"start": args.start, "until": given.get("until")}
    result = client.change_budget(
        args.verb, args.budget, reason=args.reason, caps=_caps(client, args), **times, **details
    )
    plans = client.planned_changes(args.budget) if result.number and not args.json else []
    _print_change(result, args, next((p for p in plans if p.number == result.number), None))


def _caps(client: Client, args: Namespace) -> dict[str, Any] | None:
    """A change replaces all the caps, so those that no flag names are sent with their values."""
    flags = {cap: vars(args).get(cap) for cap in CapsRequest.__struct_fields__}
    given = {cap: None if n == NO_CAP else n for cap, n in flags.items() if n is not None}
    if not given:
        return None
    budget = next((each for each in client.budgets() if each.name == args.budget), None)
    caps = budget and budget.lasting_caps
    kept = {cap: getattr(caps, cap) for cap in flags} if caps else {}
    if given.keys() == {"period"} and kept.get("max_gpu_hours") is None:
        raise BadInput("--period applies to a cap on GPU-hours. Give --max-gpu-hours too.")
    return kept | given


def _call_off(args: Namespace) -> None:
    _print_change(connect().call_off(args.number, args.reason), args)


def _print_change(result: ChangeResult, args: Namespace, plan: PlannedChange | None = None) -> None:
    if args.json:
        print_json(result)
        return
    if plan:
        start = "now" if plan.in_force else format_time(plan.start)
        end = "" if plan.until is None else f" until {format_time(plan.until)}"
        print_line(f"change {plan.number}, from {start}{end}: {plan.text}")
    else:
        print_line(f"{'done' if result.changed else 'unchanged'}: {result.text}")
    print_notes(result.notes)


def _list_planned(args: Namespace) -> None:
    plans = connect().planned_changes(args.budget)
    print_result(plans, args.json, _print_planned, "No change is planned.")


def _print_planned(plans: list[PlannedChange]) -> None:
    print_table((">NUMBER", "FROM", "UNTIL", "BY", "CHANGE"), map(_planned_row, plans))


def _planned_row(plan: PlannedChange) -> tuple[object, ...]:
    start = "in force" if plan.in_force else format_time(plan.start)
    end = plan.until and format_time(plan.until)
    warning = f" [{plan.by} no longer has the right to make it]" if plan.orphaned else ""
    return plan.number, start, end, plan.by, _with_reason(plan.text, plan.reason) + warning


def _list_history(args: Namespace) -> None:
    past = connect().past_changes(args.budget, args.limit)
    if_empty = "No change was found. `tenure budgets` lists the budgets."
    print_result(past, args.json, _print_history, if_empty)


def _print_history(past: list[PastChange]) -> None:
    print_table(("TIME", "BY", "CHANGE"), map(_history_row, reversed(past)))


def _history_row(change: PastChange) -> tuple[object, ...]:
    was = f"; was {change.was}" if change.was else ""
    text = _with_reason(change.text, change.reason) + was
    return format_time(change.time), change.by or None, text


def _with_reason(text: str, reason: str) -> str:
    return f"{text} ({reason})" if reason else text
