"""Read CSV files, workbooks and Parquet files into typed tables.

`files` and `delimited` split a file into a `RawTable` of unparsed cells, and `columns` parses them.
Anything skipped or assumed is logged as a `Note` to the logger "ulmus.reading", at level INFO.
"""

from ulmus.reading.batches import Batches, read_batches
from ulmus.reading.files import read_raw_table, read_table
from ulmus.reading.layout import normalise_name
from ulmus.reading.options import Conventions
from ulmus.reading.raw_table import RawTable

__all__ = [
    "Batches",
    "Conventions",
    "RawTable",
    "normalise_name",
    "read_batches",
    "read_raw_table",
    "read_table",
]
