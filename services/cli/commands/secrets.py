"""`tenure secret` and `tenure notify`: what a person sets once, for all of their jobs."""

import re
import sys
from argparse import ArgumentParser, Namespace
from getpass import getpass

from tenure.schemas.errors import BadInput
from tenure.schemas.http.notifications import NotificationsView
from tenure.schemas.http.secrets import SecretChange, SecretView
from tenure.schemas.notifications import DEFAULT_EVENTS, NotifyOn, parse_address
from tenure.schemas.options.declarations import OPTIONS
from tenure.schemas.secrets import MAX_SECRET_BYTES, parse_secret_name
from tenure.schemas.wording import plural
from tenure.services.cli.commands.arguments import actions_of, add_json, argument_type, connect
from tenure.services.cli.output.phrases import format_time
from tenure.services.cli.output.tables import print_table
from tenure.services.cli.output.terminal import note, print_json, print_line, print_result


def configure_secret(parser: ArgumentParser) -> None:
    add_action = actions_of(parser, "set | list | remove")
    setting = add_action("set", _set_secret, "set a secret to what is on standard input")
    add_action("list", _list_secrets, "list the secrets that your jobs can ask for")
    for action in (setting, add_action("remove", _remove_secret, "remove a secret")):
        meaning = "the variable that a job gets it as"
        name = argument_type(parse_secret_name)
        action.add_argument("name", type=name, metavar="NAME", help=meaning)
        meaning = "a budget that you manage, whose jobs may all use it (default: only yours)"
        action.add_argument("--budget", metavar="B", help=meaning)


def _read_secret(prompt: str) -> str:
    """A secret is never an argument, since other accounts can see those."""
    try:
        if sys.stdin.isatty():
            return getpass(prompt)
        # The extra bytes leave room for a byte order mark and a line break, and show an excess.
        text = sys.stdin.buffer.read(MAX_SECRET_BYTES + 8).decode("utf-8-sig")
    except EOFError:
        return ""
    except UnicodeError:
        raise BadInput(
            f"the input is not UTF-8 text of at most {MAX_SECRET_BYTES:,} bytes. "
            "Save it in UTF-8, or encode it in base64."
        ) from None
    line = re.sub(r"[\r\n]\s*\Z", "", text)
    return text if "\n" in line else line  # A key in PEM needs its last line break.


def _set_secret(args: Namespace) -> None:
    value = _read_secret(f"The value of {args.name}: ")
    change = connect().set_secret(args.name, value, budget=args.budget)
    if value != value.strip(" \t"):
        note("warning: the value starts or ends with a space, which is kept as a part of it.")
    _print_change(change, "set", "Released", args.json)


def _remove_secret(args: Namespace) -> None:
    change = connect().remove_secret(args.name, budget=args.budget)
    _print_change(change, "removed", "Held until it is set again", args.json)


def _print_change(change: SecretChange, done: str, effect: str, as_json: bool) -> None:
    if as_json:
        print_json(change)
        return
    whose = f"{change.budget}'s" if change.budget else "Your"
    jobs = f" {effect}: {plural(change.jobs, 'job')}." if change.jobs else ""
    print_line(f"{whose} secret {change.name} is {done}.{jobs}")


def _list_secrets(args: Namespace) -> None:
    print_result(connect().secrets(), args.json, _print_secrets)


def _print_secrets(secrets: list[SecretView]) -> None:
    rows = ((each.name, each.budget, each.set_by, format_time(each.time)) for each in secrets)
    print_table(("NAME", "BUDGET", "SET BY", "SET"), rows)


def configure_notify(parser: ArgumentParser) -> None:
    add_json(parser)
    add_action = actions_of(parser, "set | test | off", required=False)
    setting = add_action("set", _set_notifications, "say where and when you are notified")
    address, events = argument_type(parse_address), argument_type(OPTIONS["notify"].kind.from_text)
    add_mail = setting.add_mutually_exclusive_group().add_argument
    add_mail("--mail", type=address, metavar="ADDRESS", help="your mail address")
    add_mail("--no-mail", dest="mail", action="store_const", const="", help="forget the address")
    add_chat = setting.add_mutually_exclusive_group().add_argument
    add_chat("--chat", action="store_true", help="read a chat's URL from standard input")
    add_chat("--no-chat", action="store_true", help="forget the chat's URL")
    meaning = f"some of {', '.join(NotifyOn)} (at first: {','.join(DEFAULT_EVENTS)})"
    setting.add_argument("--on", type=events, metavar="EVENT,...", help=meaning)
    add_action("test", _test_notifications, "send a message now, and say how it fared")
    add_action("off", _stop_notifications, "forget your address and your chat's URL")


def run_notify(args: Namespace) -> None:
    print_result(connect().notifications(), args.json, _print_notifications)


def _set_notifications(args: Namespace) -> None:
    chat = "" if args.no_chat else None
    if args.chat and not (chat := _read_secret("The chat's URL: ").strip()):
        raise BadInput("no URL was given. Give the chat's URL on standard input.")
    if (args.mail, chat, args.on) == (None, None, None):
        raise BadInput("nothing was given to set. Add --mail ADDRESS, --chat or --on EVENT.")
    view = connect().set_notifications(mail=args.mail, chat=chat, events=args.on)
    print_result(view, args.json, _print_notifications)
    if args.mail or chat:
        note("`tenure notify test` sends a message now.")


def _stop_notifications(args: Namespace) -> None:
    print_result(connect().set_notifications(mail="", chat=""), args.json, _print_notifications)


def _print_notifications(view: NotificationsView) -> None:
    no_mail = "none" if view.has_mail_server else "none, and the cluster has no mail server"
    print_line(f"mail: {view.mail or no_mail}")
    print_line(f"chat: {'set' if view.has_chat else 'none'}")
    print_line(f"on: {', '.join(view.events)}")
    if view.waiting:
        print_line(f"waiting: {plural(view.waiting, 'notification')}")
    if view.fault:
        print_line(f"last fault: {view.fault}")


def _test_notifications(args: Namespace) -> int:
    deliveries = connect().test_notifications()
    if args.json:
        print_json(deliveries)
    for each in () if args.json else deliveries:
        print_line(f"{each.channel}: {each.fault or 'sent'}")
    return int(any(each.fault for each in deliveries))
