"""A map merges rows with equal keys to shrink the shuffle, and stops where keys rarely repeat."""

_PAUSE = 16  # So at most one row in 17 is merged in vain.


class Backoff:
    def __init__(self) -> None:
        self._rows_to_skip = 0

    @property
    def is_paused(self) -> bool:
        return self._rows_to_skip > 0

    def pause(self, rows_tried: int) -> None:
        """For when merging that many rows has hardly shrunk them."""
        self._rows_to_skip = _PAUSE * rows_tried

    def skips(self, rows: int) -> bool:
        """Whether these rows go to the shuffle as they are. If so, they shorten the pause."""
        if was_paused := self.is_paused:
            self._rows_to_skip -= rows
        return was_paused
