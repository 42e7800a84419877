"""Shared options and printing. Results go to stdout, and everything else to stderr."""

import errno
import io
import json
import logging
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer
from rich import box
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.table import Table

from searchlab.formatting import strip_terminal_codes
from searchlab.workspace import get_sweep_argument

if TYPE_CHECKING:
    from searchlab.study.sweep import Sweep

STDERR_DESCRIPTOR = 2

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
SweepArgument = Annotated[str | None, typer.Argument(help="A sweep's name or directory.", show_default="the latest")]
AddressOption = Annotated[
    str | None, typer.Option(envvar="RAY_ADDRESS", help="A Ray cluster to join.", show_default="start a local one")
]


class _EscapingConsole(Console):
    """Removes terminal codes from all text. Rich's own are in styles and in control segments."""

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            is_safe = segment.control or segment.text.isprintable()
            yield segment if is_safe else Segment(strip_terminal_codes(segment.text), segment.style)


class _EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return strip_terminal_codes(super().format(record))


class _OutputFile(io.FileIO):
    """Discards output once its pipe or terminal has closed. On stderr it ignores every error, such as a full disk."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._closed_errno = errno.EIO if self.isatty() else errno.EPIPE

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno == self._closed_errno or self.fileno() == STDERR_DESCRIPTOR:
                return len(data)
            raise


def configure_output() -> None:
    """Ensure that no command fails or stops halfway because of what it prints, or because nothing reads it."""
    sys.stdout = sys.stdout and _reopen_stream(sys.stdout)  # A stream is None if the process started without it.
    sys.stderr = sys.stderr and _reopen_stream(sys.stderr)
    if logging.lastResort:
        logging.lastResort.setFormatter(_EscapingFormatter())


def _reopen_stream(stream: TextIO) -> TextIO:
    buffer = io.BufferedWriter(_OutputFile(stream.fileno()))
    return io.TextIOWrapper(buffer, stream.encoding, "backslashreplace", line_buffering=True)


def get_console(*, stderr: bool = False) -> Console:
    """Return a console that interprets nothing in users' text, and does not truncate piped output."""
    console = _EscapingConsole(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 10_000
    return console


def print_message(message: str) -> None:
    get_console(stderr=True).print(message)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def build_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    return table


def print_resume_command() -> None:
    """For a command that resumes when it is run again."""
    print_message(f"\nTo resume: {shlex.join(['searchlab', *sys.argv[1:]])}")


def format_sweep_command(command: str, sweep: "Sweep", *options: str) -> str:
    return shlex.join(["searchlab", command, get_sweep_argument(sweep.path), *options])
