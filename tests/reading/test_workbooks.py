import datetime as dt
import io
import struct
import zipfile

import pytest
import xlsxwriter
import xlwt

from tests.reading.assertions import expect_error
from ulmus.reading import read_raw_table

TABLE = [["day", "code", "price", "paid"]] + [
    [dt.datetime(2024, 1, 1 + row, 9, 30), f"0{row}", 1.234 + row, row > 1] for row in range(4)
]
EXPECTED = {name: list(values) for name, *values in zip(*TABLE, strict=True)}


def make_workbook(**sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yy hh:mm"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return file.getvalue()


WORKBOOKS = {
    "clean": make_workbook(Data=TABLE),
    "title and footer": make_workbook(
        Data=[["Sales"], [], *TABLE, ["Total", None, 11], [], ["By hand"]]
    ),
    "indented": make_workbook(Data=[[None, *row] for row in TABLE]),
    "cover and empty sheet": make_workbook(Cover=[["Sales of 2024"]], Data=TABLE, Sheet3=[]),
}


@pytest.mark.parametrize("name", WORKBOOKS)
def test_workbook_gives_the_clean_table(read_content, name):
    assert read_content(WORKBOOKS[name]).to_dict("list") == EXPECTED


def test_workbook_decimal_option_applies_only_to_text_cells(read_content):
    frame = read_content(make_workbook(Data=[["a", "b"], [1.234, "1,234"]]), {"decimal": ","})
    assert frame.to_numpy().tolist() == [[1.234, 1.234]]


def test_workbook_with_several_tables_requires_a_sheet(read_content):
    content = make_workbook(North=TABLE, South=TABLE[:3])
    with expect_error("ambiguous_sheet", sheets="'North', 'South'", sheet="North"):
        read_content(content)
    assert len(read_content(content, {"sheet": "south"})) == 2
    with expect_error("missing_sheet", sheet="East"):
        read_content(content, {"sheet": "East"})


def test_workbook_invalid_cell_is_located_by_row(read_content):
    with expect_error("invalid_cell", value="3 kg") as raised:
        read_content(make_workbook(Data=[[], ["a", "b"], ["x", 1], ["y", 2], ["z", "3 kg"]]))
    assert raised.value.values["location"].endswith(", row 5")


def test_workbook_that_is_empty_or_truncated_is_rejected(read_content):
    with expect_error("empty_file"):
        read_content(make_workbook(Data=[]))
    with expect_error("corrupt_workbook"):
        read_content(WORKBOOKS["clean"][:-200])


def make_merged_workbook(rows, *ranges):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as workbook:
        sheet = workbook.add_worksheet()
        for cell_range in ranges:
            sheet.merge_range(cell_range, "")
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
    return file.getvalue()


def make_ods(*rows):
    """Return an OpenDocument file with these XML row elements."""
    prefixes = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table")
    )
    content = (
        f"<office:document-content {prefixes}><office:body><office:spreadsheet>"
        f'<table:table table:name="Data">{"".join(rows)}</table:table>'
        "</office:spreadsheet></office:body></office:document-content>"
    )
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", content)
    return file.getvalue()


def make_ods_row(*cells, n_repeats=1):
    attribute = f'table:number-rows-repeated="{n_repeats}"'
    return f"<table:table-row {attribute}>{''.join(cells)}</table:table-row>"


def make_ods_cell(value, value_type="float", attributes=""):
    name = "string-value" if value_type == "string" else "value"
    values = f'office:value-type="{value_type}" office:{name}="{value}"'
    return f"<table:table-cell {values} {attributes}/>"


def test_merged_cells_fill_data_but_not_titles_or_notes(read_content):
    rows = [["Sales"], ["region", "Units"], [None, "a", "b"], ["N", 1, 2], [None, 3], ["S", 5, 6]]
    ranges = ["A1:C1", "A2:A3", "B2:C2", "A4:A5", "B5:C5", "A6:A7", "A8:C9"]
    frame = read_content(make_merged_workbook([*rows, [], ["Counted by hand"]], *ranges))
    assert frame.to_dict("list") == {"region": ["N", "N", "S"], "a": [1, 3, 5], "b": [2, 3, 6]}


def test_ods_has_merged_cells_and_percentages(read_content):
    header = make_ods_row(make_ods_cell("k", "string"), make_ods_cell("rate", "string"))
    merged = make_ods_cell("N", "string", 'table:number-rows-spanned="2"')
    first = make_ods_row(merged, make_ods_cell(0.12, "percentage"))
    fraction, points = (
        make_ods_row("<table:covered-table-cell/>", make_ods_cell(value)) for value in (0.2, 20)
    )
    frame = read_content(make_ods(header, first, fraction))
    assert frame.to_dict("list") == {"k": ["N", "N"], "rate": [0.12, 0.2]}
    with expect_error("mixed_units"):
        read_content(make_ods(header, first, points))


def test_distant_cell_is_rejected_before_the_sheet_is_loaded(read_content):
    rows = [*TABLE, *[[]] * 2000, [*[None] * 16_383, "note"]]
    with expect_error("sparse_sheet", corner="XFD2006"):
        read_content(make_workbook(Data=rows))
    assert len(read_content(make_workbook(Data=TABLE, Other=rows), {"sheet": "Data"})) == 4
    cell = make_ods_cell(1)
    gap = '<table:table-cell table:number-columns-repeated="99"/>'
    ods_rows = make_ods_row(cell), make_ods_row(gap, n_repeats=999_998), make_ods_row(gap, cell)
    with expect_error("sparse_sheet", corner="CV1000000"):
        read_content(make_ods(*ods_rows))


def make_xls(cells):
    """Return a workbook with the header a, b, and `cells`: {(row, column): (number, format)}."""
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("Data")
    sheet.write(0, 0, "a")
    sheet.write(0, 1, "b")
    for position, (value, code) in cells.items():
        sheet.write(*position, value, xlwt.easyxf(num_format_str=code))
    workbook.save(file := io.BytesIO())
    return file.getvalue()


def make_xlsb(cells):
    """Like `make_xls`, with the fewest records of MS-XLSB that calamine accepts."""

    def pack_record(kind, layout="", *fields, texts=()):
        body = struct.pack(f"<{layout}", *fields)
        body += b"".join(struct.pack("<I", len(text)) + text.encode("utf-16-le") for text in texts)
        return (
            bytes([kind] if kind < 128 else [128 + kind % 128, kind // 128])
            + bytes([len(body)])
            + body
        )

    codes = sorted({code for _, code in cells.values()})
    styles = [pack_record(626, "I", 1), pack_record(47, "HH12x", 0, 9), pack_record(627)]
    styles = [
        pack_record(615, "I", len(codes)),
        *(pack_record(44, "H", 164 + index, texts=[code]) for index, code in enumerate(codes)),
        *styles,  # a named style, which cells do not index
        pack_record(617, "I", len(codes)),
        *(pack_record(47, "HH12x", 0, 164 + index) for index in range(len(codes))),
    ]
    sheet = [pack_record(148, "4I", 0, 2, 0, 1), pack_record(145), pack_record(0, "I13x", 0)]
    sheet += [pack_record(6, "II", column, 0, texts=[name]) for column, name in enumerate("ab")]
    for (row, column), (value, code) in sorted(cells.items()):
        sheet += [
            pack_record(0, "I13x", row),
            pack_record(5, "IId", column, codes.index(code), value),
        ]
    workbook = [
        pack_record(156, "II", 0, 1, texts=["rId1", "Data"]),
        pack_record(144),
        pack_record(132),
    ]
    relationship = '<Relationship Id="rId1" Target="worksheets/sheet1.bin"/>'
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("xl/workbook.bin", b"".join(workbook))
        archive.writestr(
            "xl/_rels/workbook.bin.rels", f"<Relationships>{relationship}</Relationships>"
        )
        archive.writestr("xl/styles.bin", b"".join(styles))
        archive.writestr(
            "xl/worksheets/sheet1.bin", b"".join([*sheet, pack_record(146), pack_record(130)])
        )
    return file.getvalue()


@pytest.mark.parametrize("make_binary", [make_xls, make_xlsb])
def test_binary_workbook_percentages_get_the_training_scale(make_binary, tmp_path):
    (path := tmp_path / "rates").write_text("a,b\n10%,0.1\n30%,0.3\n")
    conventions = read_raw_table(path).get_detected_conventions()
    formats = enumerate(["0.0%", '0.0"%"'])
    path.write_bytes(make_binary({(r, c): (r / 4, code) for c, code in formats for r in (1, 2)}))
    frame = read_raw_table(path, conventions).to_pandas({"a": "number", "b": "number"})
    assert frame.to_dict("list") == {"a": [25, 50], "b": [0.25, 0.5]}


def test_distant_cell_of_binary_workbook_is_rejected(read_content):
    with expect_error("sparse_sheet", corner="XFD2001"):
        read_content(make_xlsb({(1, 0): (1, "0"), (2000, 16_383): (1, "0")}))


def test_stray_cell_does_not_make_a_sheet_the_largest(read_content):
    cover = [["Sales"], *[[]] * 50, [*[None] * 9, "x"]]
    assert read_content(make_workbook(Cover=cover, Data=TABLE)).to_dict("list") == EXPECTED


def test_decimal_mark_of_text_cells_is_detected_or_required(read_content):
    rows = [["a", "b", "c"], ["1.347,65", "2.130", 1.234], ["4,5", 246, 2]]
    frame = read_content(make_workbook(Data=rows))
    assert frame.to_dict("list") == {"a": [1347.65, 4.5], "b": [2130, 246], "c": [1.234, 2]}
    ambiguous = make_workbook(Data=[row[1:] for row in rows])
    with expect_error("ambiguous_decimal", value="2.130"):
        read_content(ambiguous)
    assert read_content(ambiguous, b="text")["c"].tolist() == [1.234, 2]
