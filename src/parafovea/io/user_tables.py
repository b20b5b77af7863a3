"""Read users' CSV and .xlsx tables. The Snakefile imports this, so openpyxl is imported lazily."""

import codecs
import csv
import io
import math
import posixpath
import re
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from pathlib import Path

from parafovea.errors import ParafoveaError, format_suggestion

MAX_BYTES = 1_000_000_000
HEADER_SEARCH_LINE_COUNT = 100  # the header must be within this many lines
DELIMITERS = (",", ";", "\t")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_JSON_START = re.compile(r'\s*(\[\s*[\[{]|\{\s*")')
_NUMBER = re.compile(r"[+-]?(?=[.,]?\d)\d*(?P<mark>[.,]?)\d*([eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class MissingColumnError(ParafoveaError):
    """No line of a file has the required headings."""


def _fold_case(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _normalise_heading(text: str) -> str:
    return " ".join(_fold_case(text).replace("_", " ").split())


@dataclass(frozen=True)
class UserTable:
    file: Path
    delimiter: str
    columns: dict[str, int]  # each requested column that the file has, with its index in a row
    lines: list[tuple[int, tuple[str, ...]]]
    header: list[str]  # all headings, case-folded and with spaces for underscores
    headings: dict[str, str]  # the entry of `header` for each of `columns`
    read_records: Callable[[], Iterator[tuple[int, list[str]]]]  # line numbers and all cells

    def __iter__(self) -> Iterator[UserTableRow]:
        return (UserTableRow(self, line, cells) for line, cells in self.lines)

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The decimal marks of the unambiguous numbers, or else the delimiter's customary mark."""
        cells = (cell for _, row in self.lines for cell in row)
        matches = (
            _NUMBER.fullmatch(cell) for cell in cells if not _MAYBE_THOUSANDS.fullmatch(cell)
        )
        marks = {match["mark"] for match in matches if match} - {""}
        return marks or {"," if self.delimiter == ";" else "."}


@dataclass(frozen=True, slots=True)
class UserTableRow:
    table: UserTable
    line: int
    cells: tuple[str, ...]

    def build_error(self, cause: str) -> ParafoveaError:
        """Return an error that names this row's file and line."""
        return ParafoveaError(f"{self.table.file}, line {self.line}: {cause}")

    def get_text(self, column: str) -> str:
        """Return the stripped cell, or "" if the file lacks the optional `column`."""
        return self.cells[self.table.columns[column]] if column in self.table.columns else ""

    def get_number(self, column: str) -> float:
        text = self.get_text(column).replace("\N{MINUS SIGN}", "-")
        match = _NUMBER.fullmatch(text)
        value = float(text.replace(",", ".")) if match else math.nan
        if not match or not math.isfinite(value):
            description = f"is {text!r}" if text else "is empty"
            raise self.build_error(
                f"{column} {description}, and must be a plain number such as 1234.5."
            )
        if _MAYBE_THOUSANDS.fullmatch(text) and self.table.decimal_marks != {match["mark"]}:
            raise self.build_error(
                f"{column} is {text!r}, which may mean {value:g} or {value * 1000:.0f}. Save the "
                "numbers without thousands separators, and with more or fewer than three decimals."
            )
        return value

    def get_path(self, column: str) -> str:
        """Return the cell as a path with forward slashes, for `FileFinder` to resolve."""
        if not self.get_text(column).strip('"'):
            raise self.build_error(f"{column} is empty, and must name a file.")
        return normalise_path(self.get_text(column))


def normalise_path(text: str) -> str:
    """Use forward slashes, and remove the quotes that Windows' "Copy as path" adds."""
    return posixpath.normpath(text.strip('"').replace("\\", "/"))


def _check_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise ParafoveaError(f"{path} is larger than the limit of {MAX_BYTES // 10**9} GB.")


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    try:
        return path.read_text(encoding="utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ParafoveaError(
            f"{path}, line {line}: this is not {'UTF-16' if is_utf16 else 'UTF-8'} text. In a "
            'spreadsheet, save it as "CSV UTF-8" or as .xlsx.'
        ) from None


def _read_workbook(path: Path) -> dict[str, str]:
    """Return each worksheet as CSV text, by title. Formulas give their stored results."""
    try:
        import openpyxl  # the Snakefile's Python may have only Snakemake
    except ImportError:
        raise ParafoveaError(
            f"Reading {path} needs openpyxl. Install it beside Snakemake, or save the table as CSV."
        ) from None
    sheets = {}
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # some writers record a wrong extent
                text = io.StringIO()
                csv.writer(text, lineterminator="\n").writerows(sheet.values)
                sheets[sheet.title] = text.getvalue()
    except ParafoveaError, MemoryError:
        raise
    except Exception as error:  # openpyxl has no exception type for damaged files
        raise ParafoveaError(f"{path} is not a readable .xlsx workbook: {error}") from None
    return sheets


def _locate_table(path: Path, heading_sets: list[list[str]]) -> tuple[str, int, str]:
    """Return the text that holds the table, the index of its header line, and its delimiter."""
    try:
        _check_size(path, path.stat().st_size)
        is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
        sheets = _read_workbook(path) if is_workbook else {"": _read_text(path)}
    except OSError as error:
        raise ParafoveaError(f"Could not read {path}: {error.strerror}.") from None
    tables = {}
    errors = []
    for title, text in sheets.items():
        lines = list(islice(io.StringIO(text), HEADER_SEARCH_LINE_COUNT))
        try:
            tables[title] = (text, *_find_header(path, lines, heading_sets))
        except MissingColumnError as error:
            errors.append(error)
    if len(tables) > 1:
        raise ParafoveaError(
            f"{path} has a matching table on each of the sheets {', '.join(map(repr, tables))}. "
            "Save the one to use as a file of its own."
        )
    if not tables:
        raise errors[0] if errors else ParafoveaError(f"{path} has no worksheet.")
    return next(iter(tables.values()))


def _find_header(path: Path, lines: list[str], heading_sets: list[list[str]]) -> tuple[int, str]:
    """Return the index and delimiter of the first line that has all of any heading set."""
    best_candidate: tuple[int, int, list[str], list[str]] = (0, 0, [], heading_sets[0])
    for start, delimiter in product(range(len(lines)), DELIMITERS):
        try:
            cells = next(csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            continue
        present_headings = set(map(_normalise_heading, cells))
        cells = [cell.strip() for cell in cells if cell.strip()]
        for headings in heading_sets:
            missing = [
                name for name in headings if _normalise_heading(name) not in present_headings
            ]
            if not missing:
                return start, delimiter
            candidate_header = (len(headings) - len(missing), len(cells), cells, missing)
            best_candidate = max(
                best_candidate, candidate_header, key=lambda candidate: candidate[:2]
            )
    *_, cells, missing = best_candidate
    if _JSON_START.match("".join(lines)):
        raise MissingColumnError(
            f"{path} is JSON. Convert it to a CSV table with the columns "
            f"{', '.join(heading_sets[0])}."
        )
    columns_hint = f" Its columns seem to be {', '.join(map(repr, cells[:30]))}." if cells else ""
    raise MissingColumnError(
        f"{path} has no column {' and no column '.join(map(repr, missing))}.{columns_hint}"
        f"{format_suggestion(missing[0], cells)} A header line must name the columns, with commas, "
        "semicolons or tabs between them."
    )


def _parse_records(
    path: Path, text: str, start: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    lines = islice(io.StringIO(text), start, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise ParafoveaError(
            f"{path}, line {line}: a quotation mark is not closed where its cell ends ({error})."
        ) from None


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    names: Mapping[str, str] | None = None,
    alternatives: Sequence[Sequence[str]] = ((),),
) -> UserTable:
    """Read the `required` and `optional` columns of delimited text or an .xlsx workbook.

    `names` maps columns to other headings, which must exist. `alternatives` are groups of
    optional columns, of which at least one must be complete.
    """
    names = names or {}
    headings = {column: names.get(column, column) for column in (*required, *optional)}
    heading_sets = [
        [name for column, name in headings.items() if column in {*required, *names, *group}]
        for group in alternatives
    ]
    text, start, delimiter = _locate_table(path, heading_sets)
    header_cells = next(_parse_records(path, text, start, delimiter))[1]
    header = list(map(_normalise_heading, header_cells))
    indices = {}
    for column, name in headings.items():
        if header.count(_normalise_heading(name)) > 1:
            raise ParafoveaError(f"{path}, line {start + 1}: two columns are named {name!r}.")
        if _normalise_heading(name) in header:
            indices[column] = header.index(_normalise_heading(name))
    column_count = max(index for index, name in enumerate(header) if name) + 1

    def read_records() -> Iterator[tuple[int, list[str]]]:
        for line, cells in _parse_records(path, text, start, delimiter):
            if any(cells[column_count:]):
                raise ParafoveaError(
                    f"{path}, line {line}: there are more cells than the header has names. Put "
                    f"quotation marks around any cell that holds {delimiter!r}, or name every "
                    "column."
                )
            if any(cells) and cells != header_cells:  # concatenated files repeat their header
                yield line, cells + [""] * (column_count - len(cells))

    lines = [
        (line, tuple(cells[index] for index in indices.values())) for line, cells in read_records()
    ]
    if not lines:
        raise ParafoveaError(f"{path} has no rows under its header.")
    return UserTable(
        file=path,
        delimiter=delimiter,
        columns={column: index for index, column in enumerate(indices)},
        lines=lines,
        header=header,
        headings={column: header[index] for column, index in indices.items()},
        read_records=read_records,
    )


class FileFinder:
    """Resolves a table's paths, perhaps written on another machine, to a directory's files."""

    def __init__(self, directory: Path, files: Iterable[str]) -> None:
        """`files` are relative to `directory`, with forward slashes."""
        self._directory_names = {_fold_case(directory.name), _fold_case(directory.resolve().name)}
        self._files = dict.fromkeys(files)

    @cached_property
    def _files_by_suffix(self) -> dict[str, list[str]]:
        """The files by path suffix. A key with a leading slash is a complete relative path."""
        files_by_suffix = defaultdict(list)
        for file in self._files:
            parts = ["", *_fold_case(file).split("/")]
            for suffix in ("/".join(parts[start:]) for start in range(len(parts))):
                for key in {suffix, posixpath.splitext(suffix)[0]}:
                    files_by_suffix[key].append(file)
        return files_by_suffix

    def find_matches(self, path: str) -> list[str]:
        """Return the files that `path` matches: none, one, or several if it is ambiguous.

        Letter case may differ, and the extension or leading directories may be omitted. `path` may
        also be absolute, or contain the directory's own name. A complete path takes precedence over
        the suffix of a longer one.
        """
        if path in self._files:
            return [path]
        parts = _fold_case(path).split("/")
        keys = [] if not parts[0] else ["/" + "/".join(parts), "/".join(parts)]
        starts = [
            index + 1 for index, part in enumerate(parts[:-1]) if part in self._directory_names
        ]
        if not starts and (not parts[0] or parts[0].endswith(":")):
            starts = list(range(1, len(parts)))
        keys += ["/" + "/".join(parts[start:]) for start in starts]
        return next(
            (self._files_by_suffix[key] for key in keys if key in self._files_by_suffix), []
        )
