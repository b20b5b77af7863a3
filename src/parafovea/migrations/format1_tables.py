"""Read tables that may be of an earlier storage format, which lack some columns."""

import math

from parafovea.readers.tables import Row, read_rows
from parafovea.study.model import Study


def read_upgraded_rows(study: Study, table: str) -> list[Row]:
    """Like `read_rows`, but derive a missing `headline` from the row's epoch."""
    rows = read_rows(study, table)
    for row in rows:
        if "headline" in row and row["headline"] is None:
            row["headline"] = row["epoch"] == study.get_headline_epoch(row["backbone"])
        if row.get("covers") == "" and not math.isnan(row["low" if "low" in row else "boot_low"]):
            row["covers"] = "runs, test images" if row["backbone"] else "test images"
        if "withdrawn" in row:
            row["withdrawn"] = bool(row["withdrawn"])
            row["sample_grew"] = bool(row["sample_grew"])
    return rows
