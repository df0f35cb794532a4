"""Predictions that are sealed by a hash before a run, and checked after it.

The file holds each cell in full, so that nothing is left to choose once the hash is published.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from tenure.projections.accounting.flow_balance import Stability
from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.system.text_files import read_text
from tenure.schemas.system.toml_files import parse_toml
from tenure.services.simulator.stability.cell import Cell
from tenure.services.simulator.stability.study import Case, CaseResult
from tenure.services.simulator.trial import POLICIES

Bounds = tuple[float, float]


class PredictedFigures(Frozen, frozen=True):
    verdict: Stability | None = None
    mean_jct: Bounds | None = None
    worst_class_jct: Bounds | None = None
    growth: Bounds | None = None


class Prediction(Frozen, frozen=True):
    case: Case
    claims: PredictedFigures


class SealedPredictions(Frozen, frozen=True):
    hash: str
    predictions: list[Prediction]


class CheckedClaim(Frozen, frozen=True):
    prediction: int  # from 1
    figure: str
    predicted: Stability | Bounds
    measured: Stability | float | None
    holds: bool


def read_predictions(path: Path) -> SealedPredictions:
    """The hash is of the text as UTF-8 with LF endings, so saving it on Windows changes nothing."""
    text = read_text(path)
    document = parse_toml(text, path, "Put words in quotes.")
    tables = document.pop("prediction", None)
    if document or not tables or not isinstance(tables, list):
        raise BadInput(f"{path} is not a list of predictions. Start each with [[prediction]].")
    predictions = [_prediction(each, f"{path}, prediction {n}") for n, each in enumerate(tables, 1)]
    return SealedPredictions(hashlib.sha256(text.encode()).hexdigest(), predictions)


def check(predictions: list[Prediction], results: list[CaseResult]) -> Iterator[CheckedClaim]:
    for number, (prediction, result) in enumerate(zip(predictions, results, strict=True), 1):
        for figure, claim in msgspec.structs.asdict(prediction.claims).items():
            if claim is not None:
                measured = getattr(result, figure)
                yield CheckedClaim(number, figure, claim, measured, _holds(claim, measured))


def _holds(claim: Stability | Bounds, measured: Any) -> bool:
    if isinstance(claim, Stability):
        return claim is measured
    return measured is not None and claim[0] <= measured <= claim[1]


def _prediction(table: object, where: str) -> Prediction:
    try:
        fields = msgspec.convert(table, dict[str, Any])
        policy, claims = fields.get("policy"), msgspec.convert(fields, PredictedFigures)
        others = fields.keys() - {"policy", *PredictedFigures.__struct_fields__}
        cell = msgspec.convert({key: fields[key] for key in sorted(others)}, Cell)
    except msgspec.ValidationError as error:
        keys = ", ".join(("policy", *Cell.__struct_fields__, *PredictedFigures.__struct_fields__))
        raise BadInput(f"{where}: {str(error).rstrip('.')}. The keys are {keys}.") from None
    if policy not in POLICIES:
        raise BadInput(f"{where} names no known policy. Set policy to {', '.join(POLICIES)}.")
    if claims == PredictedFigures():
        raise BadInput(f'{where} claims nothing. Add verdict = "stable", or mean_jct = [1.5, 2].')
    for bounds in (claims.mean_jct, claims.worst_class_jct, claims.growth):
        if bounds and not bounds[0] <= bounds[1]:
            raise BadInput(f"{where}: no figure is within {list(bounds)}. Put the lower first.")
    return Prediction(Case(policy, cell), claims)
