"""A table gives the same rows however it was saved, or a message that names the cause."""

from pathlib import Path

import openpyxl
import pytest

from parafovea.errors import ParafoveaError
from parafovea.io.user_tables import FileFinder, read_table

ROWS = [("a/1.jpg", 0.5, "café"), ("b/2.jpg", -1234.25, "")]


def write_and_read_rows(tmp_path, content, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = read_table(path, ["path", "x"], ["note"], **options)
    return [(row.get_path("path"), row.get_number("x"), row.get_text("note")) for row in table]


@pytest.mark.parametrize(
    "content",
    [
        "path,x,note\na/1.jpg,0.5,café\nb/2.jpg,-1234.25,\n",
        "\ufeffPath;X;NOTE\r\na\\1.jpg;0,5;café\r\n;;\r\n.\\b\\2.jpg;-1234,25\r\n",
        "path\tx\tnote\ra/1.jpg\t.5\tcafé\rb/2.jpg\t\N{MINUS SIGN}1.23425E3\t",
        'Scenes, 5" prints\n\nnote, x, path,,\ncafé , "0,5", a/1.jpg,,\n,"-1234,25",b/2.jpg\n\n',
        "sep=;\n;path;x;note\n0;a/1.jpg;0.5;café\n;path;x;note\n1;b/2.jpg;-1234.25;\n",
    ],
)
def test_csv_dialects_give_same_rows(tmp_path, content):
    assert write_and_read_rows(tmp_path, content) == ROWS


def test_columns_can_be_mapped_to_other_headings(tmp_path):
    content = "File name,x,path\na.jpg,1,elsewhere\n"
    assert write_and_read_rows(tmp_path, content, names={"path": "file_name"}) == [("a.jpg", 1, "")]
    with pytest.raises(ParafoveaError, match="no column 'remark'"):
        write_and_read_rows(tmp_path, content, names={"note": "remark"})


@pytest.mark.parametrize(
    ("content", "value"),
    [
        ("path,x\na,1.234", 1.234),
        ("path;x\na;1,234", 1.234),
        ("path;x\na;1.234\nb;0.5", 1.234),
        ("path\tx\na\t1,234\nb\t0,123", 1.234),
    ],
)
def test_decimal_mark_is_inferred_from_other_cells(tmp_path, content, value):
    assert write_and_read_rows(tmp_path, content)[0][1] == value


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('path,x\na,"1,234"', "line 2: x is '1,234', which may mean 1.234 or 1234"),
        ("path;x\na;1.234\nb;0,5", "line 2: x is '1.234', which may mean"),
        ("path,x\n\na,0,5", "line 3: there are more cells"),
        ('title\npath,x,note\na,1,"two\nlines"\nb,nan', "line 5: x is 'nan'"),
        ("path,x\na,1e999", "line 2: x is '1e999'"),
        ("path,x\na,", "line 2: x is empty"),
        ("path,x\n,1", "line 2: path is empty"),
        ('path,x\n"a,1\nb,2', "line 2: a quotation mark"),
        ("path,x,X\na,1,2", "two columns are named 'x'"),
        ("Scenes\npaht;x\na;1", "no column 'path'. Its columns seem to be 'paht', 'x'"),
        ("path,x\n", "no rows"),
        ("", "no column 'path' and no column 'x'"),
        ("path,x\na,1\né,2".encode("cp1252"), "line 3: this is not UTF-8"),
    ],
)
def test_rejects_invalid_table_with_line_number(tmp_path, content, message):
    with pytest.raises(ParafoveaError, match=message):
        write_and_read_rows(tmp_path, content)


@pytest.mark.parametrize(
    ("path", "files"),
    [
        ("1.jpg", ["1.jpg"]),
        ("1.JPG", ["1.jpg"]),
        ("A/1.jpg", ["a/1.jpg"]),
        ("a/1", ["a/1.jpg"]),
        ("café.png", ["b/cafe\u0301.png"]),
        ("2.jpg", ["a/2.jpg", "b/2.jpg"]),
        ("C:/Users/me/Scenes/a/1.jpg", ["a/1.jpg"]),
        ("/home/me/renamed/a/1.jpg", ["a/1.jpg"]),
        ("../scenes/1.jpg", ["1.jpg"]),
        ("b/1.jpg", []),
        ("C:/scenes/b/1.jpg", []),
    ],
)
def test_file_finder_resolves_foreign_paths(path, files):
    existing_files = ["1.jpg", "a/1.jpg", "a/2.jpg", "b/2.jpg", "b/cafe\u0301.png"]
    assert FileFinder(Path("scenes"), existing_files).find_matches(path) == files


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_gives_the_same_rows(tmp_path, encoding):
    text = "\ufeffpath\tx\tnote\r\na/1.jpg\t0.5\tcafé\r\nb/2.jpg\t-1234.25\t\r\n"
    assert write_and_read_rows(tmp_path, text.encode(encoding)) == ROWS


def test_workbook_is_read_from_the_only_sheet_with_the_columns(tmp_path):
    path = tmp_path / "table.xlsx"
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the recording"])
    sheet = workbook.create_sheet("data")
    for row in [["Title"], [], ["path", "x", "note"], *ROWS, ["c.jpg", 1.234, 7]]:
        sheet.append(row)
    workbook.save(path)
    table = read_table(path, ["path", "x"], ["note"])
    rows = [(row.get_path("path"), row.get_number("x"), row.get_text("note")) for row in table]
    assert rows == [*ROWS, ("c.jpg", 1.234, "7")]
    assert [row.line for row in table] == [4, 5, 6]

    workbook.copy_worksheet(sheet)
    workbook.save(path)
    with pytest.raises(ParafoveaError, match="each of the sheets 'data', 'data Copy'"):
        read_table(path, ["path", "x"])
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ParafoveaError, match="not a readable .xlsx"):
        read_table(path, ["path", "x"])
