"""Terminal output. Markup is off, so users' text stays text."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

console = Console(markup=False, emoji=False, highlight=False)
_stderr = Console(stderr=True, markup=False, emoji=False, highlight=False)


def new_table(*headers: str, title: str | None = None) -> Table:
    table = Table(title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD, pad_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    return table


@contextmanager
def tracker(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield `report(done, total)`: a bar on a terminal, and a line at each quarter in a log."""
    columns = TextColumn(label, markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=_stderr, disable=not _stderr.is_terminal) as bar:
        task = bar.add_task(label, total=None)

        def report(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total)
            if not _stderr.is_terminal and 4 * done // total > 4 * (done - 1) // total:
                _stderr.print(f"{label}: {done}/{total}")

        yield report


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Yield `advance()`, for a job whose length is known at the start."""
    steps = iter(range(1, total + 1))
    with tracker(label) as report:
        yield lambda: report(next(steps, total), max(total, 1))
