"""The errors that the library raises."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class Error(Exception):
    """Base of every error that the library raises."""


class InputError(Error, ValueError):
    """A problem, option, update or file is wrong. The message is one sentence."""


class ModelError(Error):
    """The model raised, ran out of time, killed its process or returned unusable samples.

    `model.bind(data, {})(x, level, n, ms.Stream(*key), True)` repeats the call.
    """

    def __init__(
        self,
        reason: str,
        level: int,
        x: Sequence[float],
        n: int,
        key: Sequence[int],
        traceback: str = "",
    ) -> None:
        super().__init__(reason, level, x, n, key, traceback)
        self.reason = reason
        self.level = level
        self.x = list(x)
        self.n = n
        self.key = tuple(map(int, key))
        self.traceback = traceback

    def __str__(self) -> str:
        shown = [f"{value:.6g}" for value in self.x[:8]] + ["..."] * (len(self.x) > 8)
        return (
            f"The model {self.reason} on level {self.level} at x = [{', '.join(shown)}] "
            f"(n = {self.n}, stream key {self.key}).\n{self.traceback}"
        ).rstrip()


def unknown_name(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest known one or else the choices."""
    choices = sorted(known)
    by_lower_case = {choice.lower(): choice for choice in choices}
    if nearest := get_close_matches(name.lower(), by_lower_case, n=1):
        return InputError(f"Unknown {what} {name!r}: did you mean {by_lower_case[nearest[0]]!r}?")
    listed = ", ".join(choices[:20] + ["and more"] * (len(choices) > 20))
    hint = f"choose from {listed}" if choices else "there are none"
    return InputError(f"Unknown {what} {name!r}: {hint}.")
