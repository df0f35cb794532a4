"""`tenure token`: makes, lists and revokes the tokens of people and of hosts' agents."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.api import Role
from tenure.schemas.errors import BadInput
from tenure.services.cli.flags import add_json, connect, identifier
from tenure.services.cli.phrases import clock
from tenure.services.cli.tables import print_json, print_table
from tenure.services.cli.terminal import note, plain


def configure(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="create | list | revoke")
    create = actions.add_parser("create", help="make a token and print it, this once")
    whose = create.add_mutually_exclusive_group(required=True)
    whose.add_argument("user", nargs="?", metavar="USER", help="whose it is")
    whose.add_argument("--host", metavar="HOST", help="make it for this host's agent")
    create.add_argument(
        "--budget",
        action="append",
        default=[],
        metavar="B",
        help="a budget that it may use; repeat for more, with the default first",
    )
    roles = [role.value for role in Role]
    create.add_argument(
        "--role", choices=roles, metavar="ROLE", help=f"{', '.join(roles)} (default: researcher)"
    )
    listing = actions.add_parser("list", help="list the tokens in force")
    revoke = actions.add_parser("revoke", help="end a token")
    revoke.add_argument("token", type=identifier, metavar="ID", help="from `tenure token list`")
    for action, perform in ((create, _create), (listing, _list), (revoke, _revoke)):
        add_json(action)
        action.set_defaults(perform=perform)


def run(args: Namespace) -> None:
    args.perform(args)


def _create(args: Namespace) -> None:
    if args.host is not None and args.role not in (None, Role.AGENT):
        raise BadInput(f"a host's token has the role agent, not {args.role}. Leave out --role.")
    role = args.role or (Role.RESEARCHER if args.host is None else Role.AGENT)
    token = connect().create_token(args.user or args.host or "", role=role, budgets=args.budget)
    if args.json:
        print_json(token)
        return
    print(token.secret, flush=True)
    note(
        f"token {token.id} is for {token.user} ({role}), to set as TENURE_TOKEN. It is shown once."
    )


def _list(args: Namespace) -> None:
    tokens = connect().tokens()
    if args.json:
        print_json(tokens)
        return
    print_table(
        (">ID", "USER", "ROLE", "CREATED", "BUDGETS"),
        ((t.id, t.user, t.role, clock(t.created), ", ".join(t.budgets) or None) for t in tokens),
    )


def _revoke(args: Namespace) -> None:
    token = connect().revoke_token(args.token)
    if args.json:
        print_json(token)
    else:
        print(plain(f"token {token.id} of {token.user} is revoked"))
