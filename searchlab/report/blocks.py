"""The structure of a report: sections, which consist of blocks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from searchlab.report.cells import Cell, ParamValue
from searchlab.report.plotting import Figure
from searchlab.study.sweep import Sweep


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    """Must be self-contained, because a table can be exported without the page."""
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    max_displayed_rows: int = 50
    """The terminal omits further rows, and the page scrolls to them. Exports contain all rows."""
    has_bars: bool = False
    """Whether the page draws the last column, which holds percentages, as bars."""
    warnings: Sequence[str] = ()
    """The warnings in `caption`, for CSV exports, which have no caption."""
    describes_sweeps: bool = False
    """Whether `caption` describes the table's sweeps. Otherwise exports add the report's sweep to it."""

    def get_numeric_mask(self) -> list[bool]:
        """Return whether each column is numeric, and therefore right-aligned."""
        rows = ((cell.value if isinstance(cell, ParamValue) else cell for cell in row) for row in self.rows)
        return [not any(isinstance(value, str | bool | list) for value in column) for column in zip(*rows, strict=True)]


@dataclass(frozen=True)
class Plot:
    caption: str
    build_figures: Callable[[], dict[str, Figure]]
    """Returns the panels by name. Called only when the page is rendered."""
    selector_label: str | None = None
    """If set, the page shows one panel at a time, and a menu of their names."""
    sweeps: Sequence[Sweep] = ()
    """Those that the title names. The default is the report's sweep."""


@dataclass(frozen=True)
class Image:
    caption: str
    media_type: str
    content: bytes


@dataclass(frozen=True)
class Collapsible:
    summary: str
    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Preformatted:
    text: str


Block = str | Table | Plot | Image | Collapsible | Preformatted
Blocks = Iterator[Block]


@dataclass(frozen=True)
class Section:
    """A part of the report. `Task.get_report_sections` returns those that depend on the kind of data."""

    position: int
    """The sort key. Sections with the same title share one heading."""
    title: str
    build_blocks: Callable[[Sweep], Blocks]
    """Yields nothing if the section does not apply to the sweep."""
    table_names: Sequence[str] = ()
    """The tables that `build_blocks` can yield, so that `--table` builds only one section."""
    runs_model: bool = False
    """Whether `--no-predictions` skips the section."""
    list_warnings: Callable[[Sweep], Sequence[str]] = lambda sweep: ()
    """Returns warnings for the top of the page."""


def find_tables(blocks: Iterable[Block]) -> dict[str, Table]:
    """Return the tables in `blocks`, at any depth, by name."""
    tables = {}
    for block in blocks:
        if isinstance(block, Table):
            tables[block.name] = block
        elif isinstance(block, Collapsible):
            tables |= find_tables(block.blocks)
    return tables
