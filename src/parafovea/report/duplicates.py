"""The sentences of Methods that describe duplicate images."""

from collections import Counter, defaultdict

from parafovea.data.duplicate_table import DuplicateRecord, DuplicateStatus, read_duplicate_table
from parafovea.jobs.sources import get_duplicates_path
from parafovea.study.model import Study

MAX_LISTED_PICTURES = 20
DROP_REASONS = {
    DuplicateStatus.COPY: "for repeating another",
    DuplicateStatus.CLASSES_DIFFER: "for showing a picture that was in several classes",
}


def _format_file_count(count: int) -> str:
    return "1 file" if count == 1 else f"{count:,} files"


def _describe_dropped_files(copies: list[DuplicateRecord]) -> list[str]:
    counts = Counter(copy.status for copy in copies)
    clauses = [
        f"{_format_file_count(counts[status])} {reason}"
        for status, reason in DROP_REASONS.items()
        if counts[status]
    ]
    return [f"We dropped {' and '.join(clauses)}."] if clauses else []


def _describe_split_overlap(copies: list[DuplicateRecord]) -> str:
    files_by_picture = defaultdict(list)
    for copy in copies:
        if copy.split:
            files_by_picture[copy.set_number].append(copy)
    overlapping = [
        files for files in files_by_picture.values() if len({file.split for file in files}) > 1
    ]
    if not overlapping:
        return "No picture was found in more than one split."
    entries = [" = ".join(f"{file.path} ({file.split})" for file in files) for files in overlapping]
    suffix = (
        f"; and {len(entries) - MAX_LISTED_PICTURES:,} more"
        if len(entries) > MAX_LISTED_PICTURES
        else ""
    )
    subject = "1 picture was" if len(entries) == 1 else f"{len(entries):,} pictures were"
    return (
        f"The splits were fixed in advance, and {subject} in more than one of them: "
        f"{'; '.join(entries[:MAX_LISTED_PICTURES])}{suffix}."
    )


def describe_duplicates(study: Study) -> str:
    table_path = get_duplicates_path(study)
    if not table_path.exists():
        return "No two had equal pixels. Resized or re-saved copies were not ruled out."
    copies = read_duplicate_table(table_path)
    if study.settings.dataset.duplicates == "near":
        sentences = [
            "Files with equal pixels, and resized or re-saved copies, counted as one picture."
        ]
        sentences += [*_describe_dropped_files(copies), _describe_split_overlap(copies)]
    else:
        sentences = [
            "Only files with equal pixels counted as one picture.",
            *_describe_dropped_files(copies),
        ]
    return " ".join(sentences)
