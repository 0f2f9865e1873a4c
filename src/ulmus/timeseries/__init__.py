"""Convert users' data frames to a `Panel` on a regular time axis, and forecasts back to frames.

Terms used throughout the package:

    instant    int64 microseconds since 1970 in UTC, or the user's own integer time
    wall time  the instant plus the UTC offset of its time zone, if it has one
    tick       the index of a step on the `TimeAxis`
    anchor     the offset of a series' timestamps from the start of their steps
    slot       the index of a step within the week; open if it has data, or else closed
    fold       one of the two occurrences of the hour that daylight saving time (DST) repeats

`History.from_frame` is the entry point. A frame passes through these modules in order:

    columns       infers the time, id, target and covariate columns, and encodes the covariates
    ids           factorises the key columns into the ids of the series
    static_columns reads the values that are constant within a series
    timestamps    parses the time column into instants and wall times
    time_parsing  parses text and integers for it, such as 2024Q1 and 202405
    observations  reshapes the frame into long rows, sorted by series and time
    frequency     infers the step and each series' anchor, which define the `TimeAxis`
    calendars     infers and computes periods of varying length, such as 4-4-5
    log_detection decides whether an absent row means zero
    time_axis     converts between wall times and ticks, and computes calendar features
    coverage      decides whether the rows cover a series' first and last period (a binned step)
    recent_rows   keeps the raw rows of the latest periods, and combines new rows with them
    binning       masks incomplete periods, and validates the changes to closed ones
    grid_revision revises the inferred zone or calendar if later rows contradict it
    merge         places the rows on that axis, and validates new rows against stored ones
    labelled_panel holds the ids and times that rows are matched against
    padding       extends the series to the frame's end, and fills the steps without a row
    growing_panel runs binning, merge and padding for each new frame
    panel         stores all series in one array, from which models read their windows
    history       keeps the panel with its schema, and builds the frames that the user receives
    future_rows   reads the known covariates of the horizon
"""

from ulmus.store import RecordSpec, register_records
from ulmus.timeseries.columns import ColumnRoles, Covariate
from ulmus.timeseries.history import History
from ulmus.timeseries.ids import Attribute, CompositeIds, SeriesIds
from ulmus.timeseries.observations import AlignedObservations, FrameSchema
from ulmus.timeseries.panel import Panel
from ulmus.timeseries.recent_rows import RecentRows
from ulmus.timeseries.static_columns import StaticColumns
from ulmus.timeseries.time_axis import TimeAxis
from ulmus.timeseries.timestamps import Clock

__all__ = ["Attribute", "ColumnRoles", "History", "TimeAxis"]

# The classes of this package that a model file can hold.
RECORDS = register_records(
    RecordSpec(Panel, "Panel", "values covariates offsets first_ticks keys:id_hashes"),
    RecordSpec(
        TimeAxis,
        "Axis",
        "grain:unit stride origin anchor slots:open_slots weekdays:avoids_weekends "
        "binned:is_binned calendar:calendar_name has_fixed_labels",
    ),
    RecordSpec(AlignedObservations, "Cells", "series ticks values covariates"),
    RecordSpec(
        Clock,
        "Clock",
        "kind dtype zone offset:fixed_offset local_zone local_shift notation "
        "periods_per_year rounding_tolerance",
    ),
    RecordSpec(ColumnRoles, "Columns", "time target id known past static"),
    RecordSpec(Covariate, "Covariate", "name levels:categories baseline has_missing"),
    RecordSpec(
        History,
        "History",
        "panel axis layout:schema clock library:backend ids anchors latest:last_instants "
        "plans:future_covariates skipped:skipped_ids notes recent static output_static "
        "missing has_common_origin step_states",
    ),
    RecordSpec(
        RecentRows, "RecentRows", "ids series instants values covariates counts has_subperiods"
    ),
    RecordSpec(SeriesIds, "Ids", "values dtype categories ordered"),
    RecordSpec(Attribute, "Attribute", "codes values"),
    RecordSpec(CompositeIds, "CompositeIds", "attributes labels"),
    RecordSpec(StaticColumns, "StaticColumns", "ids attributes"),
    RecordSpec(FrameSchema, "Layout", "columns covariates duplicates open_ended:infers_targets"),
)
