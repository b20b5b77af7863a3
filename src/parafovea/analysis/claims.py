"""Test the papers' claims in claims.yaml against a study's results."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from parafovea.analysis.comparisons import QualityComparison, SystemComparison, evaluate_hypothesis
from parafovea.analysis.hypothesis import Hypothesis
from parafovea.analysis.names import get_measure_label
from parafovea.analysis.verdicts import SUPPORTED, HypothesisResult
from parafovea.project import read_yaml
from parafovea.quality.registry import METRICS

IMAGE_QUALITY = "image_quality"
REPLICATED = "replicated"
NOT_TESTED = "not tested"
NOT_CLAIMED = "not claimed"


@cache
def _read_claims_file() -> Any:
    return read_yaml(Path(__file__).with_name("claims.yaml"))


def get_role_names() -> dict[str, str]:
    """Return the papers' name for each role, such as "Standard" for "S"."""
    return {role: spec["name"] for role, spec in _read_claims_file()["roles"].items()}


@dataclass(frozen=True)
class Checkpoint:
    model: str
    epoch: int | None  # None if each network has its own
    is_headline: bool

    def get_paper_epoch(self, year: int) -> int | None:
        """Return the paper's equivalent epoch. A shorter schedule's headline maps to its own."""
        epochs = _read_claims_file()["epochs"].get(year, {}).get(self.model, [])
        if self.epoch in epochs:
            return self.epoch
        return epochs[0] if epochs and self.is_headline else None


@dataclass(frozen=True)
class Claim:
    """The fields after `hypothesis` are keys of claims.yaml, which documents them."""

    year: int
    hypothesis: Hypothesis
    source: str
    kind: str = "claim"
    paper: float = math.nan
    on_our_scale: bool = True
    across_epochs: bool = False
    unless: Mapping[str, list[int] | str] = field(default_factory=dict)
    note: str = ""

    @property
    def display_text(self) -> str:
        hypothesis = self.hypothesis
        role_names = get_role_names()
        terms, null_value = hypothesis.parse_contrast(role_names)
        template = {1: "{}", 2: "{} − {}", 4: "({} − {}) − ({} − {})"}[len(terms)]
        contrast = template.format(*(role_names[term.system] for term in terms))
        if hypothesis.tested_on:
            contrast += f" on {role_names[hypothesis.tested_on]}'s"
        if hypothesis.relation != "=":
            relation = f"{hypothesis.relation} {null_value:g}"
        elif hypothesis.margin:
            relation = f"within ±{hypothesis.margin:g}"
        elif null_value:
            relation = f"≈ {null_value:g}"
        else:
            relation = "not significant"
        if hypothesis.experiment == IMAGE_QUALITY:
            label = METRICS[hypothesis.measure].label
        else:
            label = get_measure_label(hypothesis.measure)
        return f"{hypothesis.experiment}, {label}: {contrast} {relation}"

    def get_paper_value(self, checkpoint: Checkpoint | None) -> float:
        """Return the paper's value, or NaN if it reports none for this model and epoch."""
        model_and_epoch = _read_claims_file()["values"].get(self.year)
        if (
            checkpoint
            and model_and_epoch
            and model_and_epoch != [checkpoint.model, checkpoint.get_paper_epoch(self.year)]
        ):
            return math.nan
        return self.paper

    def is_paper_value_in_interval(
        self, result: HypothesisResult, checkpoint: Checkpoint | None
    ) -> bool | None:
        """Return None if the paper's value and the interval of `result` cannot be compared."""
        paper_value = self.get_paper_value(checkpoint)
        if not self.on_our_scale or math.isnan(paper_value) or math.isnan(result.low):
            return None
        return result.low <= paper_value <= result.high

    def evaluate_on(
        self,
        comparison: SystemComparison | QualityComparison | None,
        system_by_role: Mapping[str, str],
        checkpoint: Checkpoint | None,
    ) -> HypothesisResult:
        hypothesis = self.hypothesis
        if not comparison or any(
            system_by_role.get(term.system) not in comparison.systems
            or term.other not in system_by_role
            for term in hypothesis.parse_contrast(get_role_names()).terms
        ):
            note = "the study lacks this experiment or these systems"
            return HypothesisResult(verdict=NOT_TESTED, note=note)
        paper_effect = abs(self.get_paper_value(checkpoint))
        if hypothesis.relation != "=" and self.on_our_scale and paper_effect > 0:
            hypothesis = replace(hypothesis, effect=paper_effect)
        result = evaluate_hypothesis(hypothesis, comparison, system_by_role)
        if checkpoint and self._is_exempt(checkpoint):
            note = f"the paper's {self.source} makes an exception of this model here"
            interval = HypothesisResult(result.value, result.low, result.high, NOT_CLAIMED)
            return replace(interval, unit=result.unit, note=note, covers=result.covers)
        note = "; ".join(filter(None, (result.note, self.note)))
        return replace(result.rename_verdicts({SUPPORTED: REPLICATED}), note=note)

    def _is_exempt(self, checkpoint: Checkpoint) -> bool:
        epochs = self.unless.get(checkpoint.model, [])
        return isinstance(epochs, str) or checkpoint.get_paper_epoch(self.year) in epochs


def load_claims(year: int) -> list[Claim]:
    claims = []
    for group in _read_claims_file()[year]:
        for entry in group["claims"]:
            config = {key: value for key, value in (group | entry).items() if key != "claims"}
            keys = [item.name for item in fields(Hypothesis) if item.name in config]
            hypothesis = Hypothesis(**{key: config.pop(key) for key in keys})
            claims.append(Claim(year, hypothesis, **config))
    return claims


def map_roles_to_systems(systems: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Return the system for each role. `systems` has each one's transform, augment and settings.

    Among several candidates, this picks the first with the papers' scale, or else the first.
    """
    system_by_role: dict[str, str] = {}
    for role, required in _read_claims_file()["roles"].items():
        target = system_by_role.get(required["match"], "") if "match" in required else None
        candidates = [
            name
            for name, spec in systems.items()
            if spec["transform"] == required["transform"]
            and list(spec["augment"]) == required["augment"]
            and spec.get("match") == target
            and spec.get("metric", "ssim") == "ssim"
            and spec.get("input", "reference") == "reference"
        ]
        if candidates:
            system_by_role[role] = min(
                candidates, key=lambda name: systems[name].get("scale") != required.get("scale")
            )
    return system_by_role
