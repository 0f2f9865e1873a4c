"""A bounded sample of the inputs of some rows, which can be merged across partitions."""

from dataclasses import dataclass, replace

import numpy as np

from ulmus.blocks import Array
from ulmus.tabular.dataset import MAX_SAMPLE_UNITS, UniqueRows
from ulmus.tabular.schema import ParsedTable


@dataclass(frozen=True, eq=False)
class InputSample:
    """The units with the highest priority: see `UniqueRows.sample_unit_indices`."""

    table: ParsedTable  # one row per unit, in one numeric block
    weight: Array  # (units,): as in the data
    total_weight: float  # of all rows, sampled or not

    @classmethod
    def from_rows(cls, table: ParsedTable, rows: UniqueRows) -> InputSample:
        # The priority of one more unit determines the weight that the others represent.
        sample, _ = rows.sample_units(MAX_SAMPLE_UNITS + 1)
        return cls(table.take_rows(sample.unit_rows), sample.unit_weight, float(rows.weight.sum()))

    def __add__(self, other: InputSample) -> InputSample:
        first, second = self.table, other.table
        table = replace(
            first,
            n_rows=first.n_rows + second.n_rows,
            numeric_blocks=[np.vstack(first.numeric_blocks + second.numeric_blocks)],
            codes=list(map(np.append, first.codes, second.codes, strict=True)),
            texts={j: text.append_rows(second.texts[j]) for j, text in first.texts.items()},
        )
        merged = InputSample.from_rows(table, _group_rows(table, np.r_[self.weight, other.weight]))
        return replace(merged, total_weight=self.total_weight + other.total_weight)

    def draw_rows(self, size: int) -> tuple[ParsedTable, Array]:
        """Return at most `size` rows, and weights for them that sum to `total_weight`."""
        rows, weight = _group_rows(self.table, self.weight).sample_units(size)
        return self.table.take_rows(rows.unit_rows), weight * (self.total_weight / weight.sum())


def _group_rows(table: ParsedTable, weight: Array) -> UniqueRows:
    return UniqueRows.from_table(table, np.zeros((table.n_rows, 1)), weight)
