"""Convert the rows of render manifests of formats 1 and 2 to the current columns."""

# Format 1 had only the old columns, and format 2 wrote each value to both.
RENAMED_COLUMNS = {"sigmas": "fitted", "ssim_target": "target", "ssim_matched": "matched"}


def migrate_row(row: dict[str, str]) -> dict[str, str]:
    """Return `row` without `RENAMED_COLUMNS`. A current row is returned unchanged."""
    migrated = {column: text for column, text in row.items() if column not in RENAMED_COLUMNS}
    for old_column, new_column in RENAMED_COLUMNS.items():
        if row.get(old_column) and not row.get(new_column):
            migrated[new_column] = row[old_column]
    if row.get("ssim_target") and not row.get("metric"):
        migrated["metric"] = "ssim"
    return migrated
