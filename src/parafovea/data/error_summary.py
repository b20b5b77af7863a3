"""Report each cause of error once, however many files or rows have it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from parafovea.errors import ParafoveaError, format_bullet_list

EXAMPLE_COUNT = 3
type DataError = tuple[str, str]  # a cause, and the file, row or class that has it


def format_setting(key: str, value: Sequence[str] | Mapping[str, str | int | None]) -> str:
    """Return a line of YAML for the `dataset` section."""
    return f"`{key}: {json.dumps(value, ensure_ascii=False)}`"


def format_examples(examples: Sequence[str]) -> str:
    remaining_count = len(examples) - EXAMPLE_COUNT
    suffix = f"; and {remaining_count:,} more" if remaining_count > 0 else ""
    return "; ".join(examples[:EXAMPLE_COUNT]) + suffix


def format_errors(errors: Iterable[DataError]) -> str:
    """Return a bullet list with the count and the first examples of each cause."""
    examples_by_cause = defaultdict(list)
    for cause, example in errors:
        examples_by_cause[cause].append(example)
    return format_bullet_list(
        f"{cause} ({len(examples):,}): {format_examples(examples)}"
        for cause, examples in examples_by_cause.items()
    )


def check_unused_counts(unused_counts: Mapping[str, int], added_count: int) -> None:
    """Raise if a class has fewer than `added_count` images that can join the test split."""
    lines = [
        f"{label!r} has {count:,}" for label, count in unused_counts.items() if count < added_count
    ]
    if lines:
        raise ParafoveaError(
            f"dataset.per_class.test: growing the test set takes {added_count:,} more unused "
            "images per class, not counting duplicates of the study's images and members of its "
            f"training and validation groups:{format_bullet_list(lines, max_count=10)}\n"
            "Lower dataset.per_class.test. To split the images again and train new networks, "
            "choose another name for the study, or pass --config replace=true."
        )
