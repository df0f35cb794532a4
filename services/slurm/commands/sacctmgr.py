"""`sacctmgr list user`: the accounts that the caller may use, which Snakemake asks for."""

from tenure.schemas.errors import BadInput
from tenure.services.client.client import Client
from tenure.services.slurm.job_ids import tenure_users
from tenure.services.slurm.listing.budgets import budgets_of
from tenure.services.slurm.listing.tables import Heading, print_accounting_table, with_width
from tenure.services.slurm.options import CLUSTER, FlagParser, flags, split_flag

OPTIONS = FlagParser(
    "sacctmgr [FLAGS] list|show user|associations [USER] [format=Cluster,Account,User]",
    flags("n/noheader p/parsable P/parsable2 s/associations Q/quiet"),
)
WIDTH = 10


def run(words: list[str]) -> None:
    given, others = OPTIONS.read(words)
    plain = [word for word in others if "=" not in word and word not in ("withassoc", "where")]
    given |= {word.split("=")[0].lower(): word.split("=")[1] for word in others if "=" in word}
    verb, entity, *users = [*plain, "", ""][: max(2, len(plain))]
    if verb not in ("list", "show") or not entity.startswith(("user", "assoc")):
        raise BadInput("only `list user` is supported. See `tenure budgets` and `tenure token`.")
    client = Client()
    token = client.whoami()
    if set(tenure_users(client, [*users, *split_flag(given, "user")])) - {token.user}:
        raise BadInput("only your own accounts can be listed. See `tenure token list`.")
    mine = budgets_of(token, client.budgets())
    items = split_flag(given, "format") or ["Cluster", "Account", "User"]
    headings = [with_width(Heading(item.split("%")[0].capitalize(), WIDTH), item) for item in items]
    records = ({"Cluster": CLUSTER, "Account": budget, "User": token.user} for budget in mine)
    rows = ([record.get(h.title, "") for h in headings] for record in records)
    print_accounting_table(headings, rows, given)
