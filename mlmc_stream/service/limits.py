"""What the service will take on, and how it says no."""

from http import HTTPStatus

from mlmc_stream.core.errors import Error

BODY_BYTES = 8 << 20
BODY_SECONDS = 30.0
NESTING = 32
JOBS = 100
VARIABLES = 100_000
WAITING_UPDATES = 256
"""For each job."""
STREAMS = 256
"""Event streams and waiting requests for plans, over all jobs."""
WAIT_SECONDS = 300.0
STALLED_READER_SECONDS = 30.0
CALL_SECONDS = 300.0
"""The timeout of a model that has none, so that one which hangs gives its workers back."""
PLANS_KEPT = 10
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"


class Refusal(Error):
    """A request that was not carried out, with the HTTP status that says why."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def no_such_job(name: str) -> Refusal:
    return Refusal(HTTPStatus.NOT_FOUND, f"There is no job {name!r}.")


def too_many(what: str, limit: int) -> Refusal:
    return Refusal(HTTPStatus.TOO_MANY_REQUESTS, f"The limit of {limit} {what} has been reached.")
