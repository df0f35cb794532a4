"""Which Unix account a job runs as on this machine."""

import os
from enum import StrEnum

from msgspec.structs import replace

from tenure.schemas.hosts import HostSpec
from tenure.schemas.system.accounts import own_account


class AccountMode(StrEnum):
    SHARED = "shared"  # Every job runs as the agent's account.
    OWNERS = "owners"  # Each job runs as its owner's account, and none as root.
    OWNERS_AND_ROOT = "owners_and_root"  # Like OWNERS, but a root agent also runs root's own jobs.

    def switch_for(self, owner: str) -> str | None:
        """The account that a job's processes must switch to, or None to keep the agent's."""
        is_own = owner == own_account() and not self.refuses_root
        return None if self is AccountMode.SHARED or is_own else owner

    @property
    def refuses_root(self) -> bool:
        return self is AccountMode.OWNERS and os.geteuid() == 0

    @property
    def only_account(self) -> str:
        """The one account whose jobs can run here, or empty for any. Only root can switch."""
        return "" if self is AccountMode.SHARED or os.geteuid() == 0 else own_account()

    def declared_in(self, host: HostSpec) -> HostSpec:
        """Adds this mode's limits to a spec, so that no job is placed where it cannot run."""
        return replace(host, only_account=self.only_account, refuses_root=self.refuses_root)

    def describe(self) -> str:
        if self is AccountMode.SHARED:
            return (
                f"Every job here runs as the account {own_account()}, whoever submits it, "
                "and can read that account's files and tokens."
            )
        if self.only_account:
            return (
                f"Only the jobs of the account {self.only_account} run here. For other people's, "
                "start this as root, or add --shared-account if you all trust each other."
            )
        never = ", and never as root" if self.refuses_root else ""
        return f"Each job here runs as its owner's account{never}."
