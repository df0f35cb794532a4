"""The parts of `tenure token` that are about hosts: `create --host`, `create --join`, `rotate`."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.errors import BadInput
from tenure.schemas.http.people import Role, TokenView
from tenure.services.cli.commands.arguments import connect, for_each
from tenure.services.cli.commands.hosts import add_hosts, named_hosts
from tenure.services.cli.output.phrases import format_time
from tenure.services.cli.output.terminal import note, print_json
from tenure.services.client import blocking
from tenure.services.client.calls.hosts import host_names


def create_join_token(args: Namespace) -> None:
    if args.role or args.budget or args.renewable:
        raise BadInput("a join token has no role or budget, and no renewal. Give only --lifetime.")
    token = connect().create_join_token(args.lifetime)
    if args.json:
        print_json(token)
        return
    print(token.secret, flush=True)
    note(
        f"join token {token.id} is shown only once. Until {format_time(token.expires or 0)}, "
        "`tenure agent` takes it on any new host."
    )


def create_host_tokens(args: Namespace) -> None:
    """For one name it prints only the secret. Otherwise each line has a host and its secret."""
    if args.role not in (None, Role.AGENT):
        raise BadInput(f"a host's token has the role agent, not {args.role}. Leave out --role.")
    client, tokens = connect(), []
    names = blocking.run(host_names(client, args.host))
    is_one = args.host == names[:1]
    for name in names:
        token = client.create_token(
            name,
            role=Role.AGENT,
            budgets=args.budget,
            lifetime=args.lifetime,
            renewable=args.renewable,
        )
        tokens.append(token)
        if not args.json:
            print(token.secret if is_one else f"{name} {token.secret}", flush=True)
    if args.json:
        print_json(tokens[0] if is_one else tokens)
    else:
        which = f"token {tokens[0].id} of {names[0]} (agent)" if is_one else "each token"
        note(f"{which} is shown only once. Use it with `tenure agent`.")


def configure_rotate(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Each agent does so at its next heartbeat. `tenure token list` shows who has not."
    )
    add_hosts(parser)
    parser.add_argument("--all", action="store_true", help="every host that has such a token")


def rotate_tokens(args: Namespace) -> int:
    client = connect()
    if not args.all:
        names = named_hosts(client, args)
    elif args.hosts or args.label:
        raise BadInput("--all takes no hosts. Give either.")
    elif not (names := [each.user for each in client.tokens() if each.joined_with is not None]):
        note("no host has a token that it got with a join token.")
    return for_each(names, client.rotate_token, _describe_rotation, args.json)


def _describe_rotation(token: TokenView) -> str:
    return f"{token.user} is asked to replace token {token.id}"
