"""`tenure token`: makes, lists and revokes the tokens of people and of hosts' agents."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.api import Role, TokenView
from tenure.schemas.errors import BadInput
from tenure.services.cli.flags import add_json, connect, duration, identifier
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
        help="a budget that they join, or as a manager manage; repeat for more, default first",
    )
    roles = [role.value for role in Role]
    create.add_argument(
        "--role", choices=roles, metavar="ROLE", help=f"{', '.join(roles)} (default: researcher)"
    )
    create.add_argument(
        "--lifetime", type=duration, metavar="D", help="how long it lasts (default: for ever)"
    )
    listing = actions.add_parser("list", help="list your tokens, or as an administrator all")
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
    user = args.user or args.host or ""
    token = connect().create_token(user, role=role, budgets=args.budget, lifetime=args.lifetime)
    if args.json:
        print_json(token)
        return
    print(token.secret, flush=True)
    use = "its agent" if token.role is Role.AGENT else "`tenure login` or TENURE_TOKEN"
    note(f"token {token.id} is for {token.user} ({token.role}), for {use}. It is shown once.")


def _list(args: Namespace) -> None:
    tokens = connect().tokens()
    if args.json:
        print_json(tokens)
        return
    print_table((">ID", "USER", "ROLE", "CREATED", "EXPIRES", "BUDGETS"), map(_row, tokens))


def _row(token: TokenView) -> tuple[object, ...]:
    times = clock(token.created), token.expires and clock(token.expires)
    budgets = ", ".join(dict.fromkeys((*token.budgets, *token.manages)))
    return token.id, token.user, token.role, *times, budgets or None


def _revoke(args: Namespace) -> None:
    token = connect().revoke_token(args.token)
    if args.json:
        print_json(token)
    else:
        print(plain(f"token {token.id} of {token.user} is revoked"))
