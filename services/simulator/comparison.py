"""Plans a comparison: a trial of each policy on each configuration, with a label and a folder."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.errors import BadInput
from tenure.services.simulator.report import sentences
from tenure.services.simulator.scoring.summary import Summary
from tenure.services.simulator.shares import with_share_scaled
from tenure.services.simulator.trial import Trial

LONGEST_FOLDER_NAME = 60


class Variant(NamedTuple):
    """A configuration. The original has no name, and a what-if has the budget that it changes."""

    name: str
    cluster: ClusterFile
    budget: str | None = None


def what_if(cluster: ClusterFile, change: str) -> Variant:
    """`vision=+10%` gives vision a share that is a tenth larger."""
    if not (match := re.fullmatch(r"(.+?)\s*=\s*([-+][0-9]*\.?[0-9]+)\s*%", change.strip())):
        example = cluster.config.leaves()[0]
        raise BadInput(
            f"--what-if {change!r} is not a change of a share. "
            f"Write it with a sign, as in {example}=+10% or {example}=-25%."
        )
    budget, factor = match[1], 1 + float(match[2]) / 100
    if factor <= 0:
        raise BadInput(f"--what-if {change!r} leaves no share. Take away less than 100%.")
    config = with_share_scaled(cluster.config, budget, factor)
    return Variant(f"{budget} {match[2]}%", replace(cluster, config=config), budget)


class Comparison:
    def __init__(self, policies: Sequence[str], variants: Sequence[Variant]) -> None:
        """The other variants are compared with the first."""
        self._variants = variants
        self.trials = [
            Trial(_label(policy, variant, len(policies)), policy, variant.cluster)
            for policy in policies
            for variant in variants
        ]

    def folders(self, out: Path) -> list[Path]:
        """A label holds a user's text, so only its plain characters reach the file system."""
        names: list[str] = []
        for number, trial in enumerate(self.trials, 1):
            name = "-".join(re.findall(r"[a-z0-9+]+", trial.label.lower()))[:LONGEST_FOLDER_NAME]
            names.append(name if name and name not in names else f"{name}_{number}")
        return [out / name for name in names]

    def findings(self, summaries: Sequence[Summary]) -> Iterator[str]:
        count = len(self._variants)
        for first in range(0, len(summaries), count):
            for variant, summary in zip(self._variants, summaries[first:], strict=False):
                if variant.budget is not None:
                    yield sentences.effect(summaries[first], summary, variant.budget)


def _label(policy: str, variant: Variant, policies: int) -> str:
    if not variant.name:
        return policy
    return variant.name if policies == 1 else f"{policy}, {variant.name}"
