"""The flag by which a team that trusts each other runs all its jobs as one account."""

from argparse import ArgumentParser, Namespace

from tenure.services.agent.account_mode import AccountMode


def add_account_flag(parser: ArgumentParser, jobs: str = "every job") -> None:
    parser.add_argument(
        "--shared-account",
        action="store_true",
        help=f"run {jobs} as this account, whoever submits it. Anyone who can submit can then "
        "read this account's files and tokens (default: a job runs as its owner, or is refused)",
    )


def account_mode(
    args: Namespace, default: AccountMode = AccountMode.OWNERS_AND_ROOT
) -> AccountMode:
    return AccountMode.SHARED if args.shared_account else default
