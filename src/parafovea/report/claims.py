"""The paper's claims that apply to a study, in groups whose verdicts are counted separately."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from parafovea.analysis.claims import NOT_CLAIMED, NOT_TESTED, REPLICATED
from parafovea.analysis.verdicts import CONSISTENT, CONTRADICTED, DIFFERS, INCONCLUSIVE, SUPPORTED
from parafovea.readers.tables import Row

WITHDRAWN = "withdrawn"
VERDICT_ORDER = (
    SUPPORTED,
    REPLICATED,
    CONTRADICTED,
    INCONCLUSIVE,
    CONSISTENT,
    DIFFERS,
    NOT_CLAIMED,
    WITHDRAWN,
)


def format_verdict_counts(rows: Iterable[Row]) -> str:
    counts = Counter(WITHDRAWN if row.get("withdrawn") else row["verdict"] for row in rows)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICT_ORDER if counts[verdict])


@dataclass(frozen=True)
class ClaimGroup:
    title: str
    rows: list[Row]  # at the headline checkpoint, each with a sentence under `other_checkpoints`

    def format_summary(self) -> str:
        text = f"{format_verdict_counts(self.rows)}."
        flags = [r["paper_in_interval"] for r in self.rows if r["paper_in_interval"] is not None]
        if flags:
            text += f" The paper's value lies in our interval in {sum(flags)} of {len(flags)}."
        return text


def _describe_other_checkpoints(rows: list[Row]) -> str:
    epochs_by_verdict = defaultdict(list)
    for row in rows:
        epochs_by_verdict[row["verdict"]].append(str(row["epoch"]))
    clauses = [
        f"{verdict} at epoch {', '.join(epochs)}" for verdict, epochs in epochs_by_verdict.items()
    ]
    return f"Other checkpoints: {'; '.join(clauses)}." if clauses else ""


def group_claims(rows: list[Row]) -> list[ClaimGroup]:
    """Group the tested rows of claims.csv by kind and backbone."""
    other_checkpoints = defaultdict(list)
    for row in rows:
        if not row["headline"]:
            other_checkpoints[row["backbone"], row["claim"]].append(row)
    rows_by_title = defaultdict(list)
    for row in rows:
        if row["headline"] and row["verdict"] != NOT_TESTED:
            kind = "Remarks that the paper did not test" if row["kind"] == "remark" else "Claims"
            title = f"{kind} ({row['backbone'] or 'image quality'})"
            text = _describe_other_checkpoints(other_checkpoints[row["backbone"], row["claim"]])
            rows_by_title[title].append(row | {"other_checkpoints": text})
    return [ClaimGroup(title, group_rows) for title, group_rows in rows_by_title.items()]
