"""Modify a stored file as a spreadsheet, an interrupted copy or a disk fault would."""


def sort_rows(path):
    header, *rows = path.read_text().splitlines(keepends=True)
    path.write_text("".join([header, *sorted(rows)]))


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)
