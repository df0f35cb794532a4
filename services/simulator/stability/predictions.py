"""Predictions that are sealed by a hash before a run, and checked after it.

The file holds each cell in full, and the verdict rule, so that nothing is left to choose once the
hash is published.
"""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from tenure.projections.accounting.flow_balance import Stability
from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.system.disk import atomic_write
from tenure.schemas.system.text_files import read_text
from tenure.schemas.system.toml_files import parse_toml
from tenure.services.simulator.stability import seal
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


class PredictionFile(Frozen, frozen=True):
    text: str
    predictions: list[Prediction]
    rule: seal.Rule | None  # if the file has a seal


class SealedPredictions(Frozen, frozen=True):
    hash: str
    predictions: list[Prediction]
    rule: seal.Rule


class CheckedClaim(Frozen, frozen=True):
    prediction: int  # from 1
    figure: str
    predicted: Stability | Bounds
    measured: Stability | float | None
    holds: bool


def read_predictions(path: Path) -> PredictionFile:
    text = read_text(path)
    document = parse_toml(text, path, "Put words in quotes.")
    rule = seal.read_rule(document.pop("seal"), path) if "seal" in document else None
    tables = document.pop("prediction", None)
    if document or not tables or not isinstance(tables, list):
        raise BadInput(f"{path} is not a list of predictions. Start each with [[prediction]].")
    predictions = [_prediction(each, f"{path}, prediction {n}") for n, each in enumerate(tables, 1)]
    return PredictionFile(text, predictions, rule)


def seal_predictions(path: Path) -> SealedPredictions:
    """Add today's rule to the file, unless it has that one already."""
    file, rule = read_predictions(path), seal.current_rule()
    if file.rule is not None:
        seal.require_current(file.rule, path)
        return SealedPredictions(_hash(file.text), file.predictions, rule)
    text = file.text + seal.seal_text(rule)
    _rewrite(path, text)
    return SealedPredictions(_hash(text), file.predictions, rule)


def open_sealed(path: Path, published: str) -> SealedPredictions:
    """Refuse a file that has changed, or whose rule is not the one that would judge it."""
    file = read_predictions(path)
    # A hash from 0.1.0 covers no seal. It still holds if the same rule was added to the file since.
    unsealed = file.text.removesuffix(seal.seal_text(seal.FIRST_RULE))
    if published not in (_hash(file.text), _hash(unsealed)):
        raise BadInput(
            f"{path} is not the file that was sealed: its hash is {_hash(file.text)}. "
            "Restore the file, or check that --hash was copied whole."
        )
    rule = seal.FIRST_RULE if file.rule is None else file.rule
    seal.require_current(rule, path)
    return SealedPredictions(published, file.predictions, rule)


def check(predictions: list[Prediction], results: list[CaseResult]) -> Iterator[CheckedClaim]:
    for number, (prediction, result) in enumerate(zip(predictions, results, strict=True), 1):
        for figure, claim in msgspec.structs.asdict(prediction.claims).items():
            if claim is not None:
                measured = getattr(result, figure)
                yield CheckedClaim(number, figure, claim, measured, _holds(claim, measured))


def _hash(text: str) -> str:
    """It is of the text as UTF-8 with LF endings, so saving it on Windows changes nothing."""
    return hashlib.sha256(text.encode()).hexdigest()


def _rewrite(path: Path, text: str) -> None:
    remedy = "Copy it to a file and folder that you may write to."
    if not path.is_file():
        raise BadInput(f"cannot add the verdict rule to {path}: it is not a plain file. {remedy}")
    try:
        mode = path.stat().st_mode
        with atomic_write(path.resolve()) as file:
            file.write(text.encode())
            os.fchmod(file.fileno(), mode)
    except OSError as error:
        raise BadInput(
            f"cannot add the verdict rule to {path}: {error.strerror}. {remedy}"
        ) from error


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
