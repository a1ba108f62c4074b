"""Publish the progress of long-running operations to registered listeners."""

from collections.abc import Callable, Iterable, Iterator

listeners: list[Callable[[str, float | None], None]] = []


def report_progress(activity: str, fraction: float | None) -> None:
    """Send the completed `fraction` of `activity`, or None if unknown, to every listener."""
    for listener in listeners:
        listener(activity, fraction)


def track_progress[Item](items: Iterable[Item], activity: str, total_count: int) -> Iterator[Item]:
    """Yield `items`, reporting the fraction of `total_count` that has been produced."""
    for item_count, item in enumerate(items, 1):
        report_progress(activity, item_count / total_count)
        yield item
