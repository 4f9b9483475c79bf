"""A run's progress over time, kept in bounded memory."""

from dataclasses import replace

from mlmc_stream.core.results import Progress

MAX_MOMENTS = 400


class History:
    """An `on_progress` callback. It keeps evenly spaced moments, and always the newest."""

    def __init__(self) -> None:
        self.moments: list[Progress] = []
        self._spacing = 0.0

    def __call__(self, progress: Progress) -> None:
        moments = self.moments
        if len(moments) > 1 and moments[-1].seconds < moments[-2].seconds + self._spacing:
            moments.pop()
        elif len(moments) == MAX_MOMENTS:
            del moments[1::2]
            self._spacing = 2 * progress.seconds / MAX_MOMENTS
        moments.append(replace(progress, levels=()))
