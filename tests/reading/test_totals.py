import numpy as np
import pyarrow as pa
import pytest

from ulmus.reading import read_batches

# The first two cells of a subtotal row.
LABELS = ["{} Total,", "Total {},", "{},Total", ",Subtotal", "{} Ergebnis,", "{},Итого", "Sum,"]


def make_report(rng, label, n_groups, *, is_total_first=False):
    """Return a CSV report with a subtotal for each group, and the amounts of its detail rows."""
    lines = ["region,item,sales"]
    groups = [rng.integers(1, 100, rng.integers(2, 6)) for _ in range(n_groups)]
    for index, amounts in enumerate(groups):
        details = [f"R{index},item {j},{amount}" for j, amount in enumerate(amounts)]
        total = f"{label.format(f'R{index}')},{amounts.sum()}"
        lines += [total, *details] if is_total_first else [*details, total]
    amounts = np.concatenate(groups)
    return "\n".join([*lines, f"Grand Total,,{amounts.sum()}"]), amounts.tolist()


@pytest.mark.parametrize("is_total_first", [False, True])
@pytest.mark.parametrize("n_groups", [2, 70])
@pytest.mark.parametrize("label", LABELS)
def test_subtotals_are_skipped(read_content, rng, label, n_groups, is_total_first):
    text, expected = make_report(rng, label, n_groups, is_total_first=is_total_first)
    assert read_content(text)["sales"].tolist() == expected


def test_subtotals_are_skipped_across_batches(tmp_path, rng):
    text, expected = make_report(rng, "{},Total", 300)
    (path := tmp_path / "a.csv").write_text(text)
    batches = read_batches(path, batch_bytes=4096)
    assert pa.Table.from_batches(batches)["sales"].to_pylist() == expected


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("2023,a,1|2023,b,2|2023 Total,,3|2024,a,4|2024,b,6|2024 Total,,10", [1, 2, 4, 6]),
        ("Total,all,7|N,a,3|S,b,4", [3, 4]),
        ("N,a,1|N,b,2|N Total,,1.5|S,a,4|S Total,,4", [1, 2, 4]),
        ("N,a,1|N,b,2|N,x Total,3|N,c,4|N,d,5|N,y Total,9|N Total,,12|S,a,1", [1, 2, 4, 5, 1]),
        ("N,a,1|N,b,2|,,3|S,a,4|S,b,5|,,9|,,12", [1, 2, 4, 5]),
        ("N,a,1|N,b,2|,,3|S,a,4|S,b,5|,,8|S,c,1", [1, 2, 3, 4, 5, 8, 1]),
    ],
    ids=["numeric column", "total first", "averages", "nested", "no label", "missing label"],
)
def test_other_forms_of_totals_are_skipped(read_content, rows, expected):
    assert read_content("k,item,n\n" + rows.replace("|", "\n"))["n"].tolist() == expected


@pytest.mark.parametrize(
    "rows",
    [
        "Alien,a,1|Heat,b,2|Total Recall,,3|Up,c,4",
        "Colgate,a,5|Colgate Total,b,5|Crest,a,3|Crest Total,b,8",
        "Shell,a,4|Total,a,5|BP,b,2|Total,b,7|Esso,b,1",
        "1,Partial,60|2,Subtotal,45|3,Total,71|4,Subtotal,38|5,Partial,52",
        "2023,F,1|2023,M,2|2023,Total,3|2024,F,4|2024,M,5|2024,Total,9",
    ],
    ids=["title", "product", "brand", "surgery", "series"],
)
def test_rows_that_only_resemble_subtotals_are_kept(read_content, rows):
    assert len(read_content("k,item,n\n" + rows.replace("|", "\n"))) == rows.count("|") + 1
