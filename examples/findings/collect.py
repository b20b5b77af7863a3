"""Copy the small tables of finished studies to docs/findings/.

python examples/findings/collect.py results/NAME ...
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

FINDINGS_DIRECTORY = Path(__file__).parents[2] / "docs/findings"
CURVE_POINT_COLUMNS = ["backbone", "system", "epoch", "experiment", "level", "x", "target"]
TRAINING_SUMMARIES = {
    "lowest_loss": ("train_loss", "min"),
    "last_loss": ("train_loss", "last"),
    "best_val": ("val_accuracy", "max"),
    "last_val": ("val_accuracy", "last"),
}


def summarise_tables(directory: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each file name with its table. Curves are averaged over runs, the rest unchanged."""
    for path in sorted(directory.glob("*.csv")):
        table = pd.read_csv(path, dtype={"level": str})
        if path.stem == "accuracy":
            by_point = table.groupby(CURVE_POINT_COLUMNS, sort=False, dropna=False)["accuracy"]
            table = by_point.agg(["mean", "sem"]).reset_index()
        elif path.stem == "learning":
            by_run = table.groupby(["backbone", "system", "run"], sort=False)
            yield "training.csv", by_run.agg(**TRAINING_SUMMARIES).reset_index()
            by_epoch = table.drop(columns="run").groupby(CURVE_POINT_COLUMNS[:3], sort=False)
            table = by_epoch.mean().reset_index()
        elif path.stem == "claims" and table["boot_low"].isna().all():
            continue
        if len(table):
            yield path.name, table


if __name__ == "__main__":
    for study in map(Path, sys.argv[1:]):
        (FINDINGS_DIRECTORY / study.name).mkdir(parents=True, exist_ok=True)
        for name, table in summarise_tables(study / "tables"):
            table.to_csv(FINDINGS_DIRECTORY / study.name / name, index=False, float_format="%.6g")
