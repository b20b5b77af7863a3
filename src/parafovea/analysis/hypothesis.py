"""Parse and validate a hypothesis about a measure. Imports only the standard library."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from parafovea.analysis.names import CROSS_SYSTEM_MEASURES
from parafovea.errors import ParafoveaError, format_suggestion

VALID_FORMS = "a > b, a < b, a = b, a - b > c - d or a > 50"


class Term(NamedTuple):
    sign: int
    system: str
    other: str  # whose images `ood` and `cost` are measured on


class Contrast(NamedTuple):
    """The signed sum of the terms, and the value that it is compared with."""

    terms: tuple[Term, ...]
    null_value: float


@dataclass(frozen=True)
class Hypothesis:
    experiment: str
    measure: str
    expect: str
    margin: float = 0.0  # for =, the equivalence margin; else the minimum difference
    effect: float | None = None  # the true difference that a forecast plans for
    backbone: str | None = None  # by default it is tested for each
    tested_on: str | None = None  # whose images `ood` and `cost` use, if not the other system's

    @cached_property
    def _parsed_expectation(self) -> tuple[list[str], str, list[str]]:
        """The left terms, the relation and the right terms of `expect`."""
        match = re.fullmatch(r"([^<>=]+)(<|>|==?)([^<>=]+)", self.expect)
        if not match:
            raise ParafoveaError(f"expect: {self.expect!r} is not of the form {VALID_FORMS}.")
        return _split_terms(match[1]), match[2][0], _split_terms(match[3])

    @property
    def relation(self) -> str:
        return self._parsed_expectation[1]

    def parse_contrast(self, systems: Collection[str]) -> Contrast:
        """Parse `expect`. A token is a number only if none of `systems` has that name."""
        left, _, right = self._parsed_expectation
        null_value = 0.0
        if len(right) == 1 and right[0] not in systems and _is_number(right[0]):
            null_value = float(right[0])
            right = []
        if len(left) > 2 or len(right) not in (0, len(left)):
            raise ParafoveaError(f"expect: {self.expect!r} is not of the form {VALID_FORMS}.")
        names = left + right
        signs = (1, -1, -1, 1)[: len(names)]
        partners = [names[min(index ^ 1, len(names) - 1)] for index in range(len(names))]
        others = [self.tested_on or partner for partner in partners]
        return Contrast(tuple(map(Term, signs, names, others, strict=True)), null_value)

    def list_systems(self, available: Collection[str]) -> list[str]:
        """List the systems whose networks are compared."""
        return list(dict.fromkeys(term.system for term in self.parse_contrast(available).terms))

    def check_against_study(
        self, systems: Collection[str], measures: Collection[str] | None
    ) -> None:
        """Raise if invalid. `measures` are the experiment's, or None if unknown until it runs."""
        terms = self.parse_contrast(systems).terms
        for name in (name for term in terms for name in (term.system, term.other)):
            if name not in systems:
                hint = format_suggestion(name, systems) or f" The systems are {', '.join(systems)}."
                raise ParafoveaError(f"{name!r} is not a system of this study.{hint}")
        if all(sum(t.sign for t in terms if t[1:] == term[1:]) == 0 for term in terms):
            raise ParafoveaError(f"expect: {self.expect!r} has the same on both sides.")
        if measures is not None and self.measure not in measures:
            raise ParafoveaError(self.describe_missing_measure(measures))
        if self.tested_on and self.measure not in CROSS_SYSTEM_MEASURES:
            raise ParafoveaError(
                f"tested_on applies only to the measures ood and cost, not to {self.measure}."
            )
        if self.measure in CROSS_SYSTEM_MEASURES and len(terms) == 1 and not self.tested_on:
            raise ParafoveaError(f"{self.measure} needs tested_on, to say whose images are meant.")
        self._check_margin_and_effect()

    def describe_missing_measure(self, measures: Collection[str]) -> str:
        return f"{self.experiment} has no measure {self.measure!r}; it has {', '.join(measures)}."

    def _check_margin_and_effect(self) -> None:
        if not 0 <= self.margin < math.inf:
            raise ParafoveaError(f"margin must be a number of at least 0, got {self.margin:g}.")
        if self.relation == "=" and not self.margin:
            raise ParafoveaError(
                "No data can show that two values are exactly equal. Say how near counts as "
                "equal with margin, such as margin: 2 for two percentage points."
            )
        if self.relation == "=" and self.effect is not None:
            raise ParafoveaError("effect does not apply to =, whose forecast plans for the margin.")
        if self.effect is not None and not self.margin < self.effect < math.inf:
            raise ParafoveaError(
                f"effect must be finite and above {self.margin:g}, got {self.effect:g}."
            )


def _split_terms(side: str) -> list[str]:
    side = side.strip()
    # A name cannot start with a bracket, but it can end with one.
    while side.startswith("(") and side.endswith(")"):
        side = side[1:-1].strip()
    return re.split(r"\s+[-−–]\s+", side)  # a minus needs spaces, since names hold hyphens


def _is_number(token: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)", token))
