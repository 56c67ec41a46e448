"""The progress bar of every long job."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


def progress_bar(shown: bool) -> Progress:
    """Return a bar on standard error. Its description is plain text, whatever it holds."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        disable=not shown,
    )


def say(bar: Progress, text: str) -> None:
    """Print plain text above a bar, if the bar is shown."""
    if not bar.disable:
        bar.console.print(text, markup=False, emoji=False, highlight=False, soft_wrap=True)
