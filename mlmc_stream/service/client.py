"""A Python client of the service."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

import httpx

from mlmc_stream.core.errors import Error, InputError
from mlmc_stream.service.limits import NAME_PATTERN, Refusal
from mlmc_stream.service.tokens import find_token

Object = dict[str, Any]

_BAD_INPUT = (HTTPStatus.UNPROCESSABLE_ENTITY, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


class Client:
    """Jobs and plans come as dictionaries, with the fields of the HTTP interface.

    Without `token`, that of MLMC_STREAM_TOKEN or of the service's `state` folder is used. Bad input
    raises InputError, and any other refusal a `Refusal` with its HTTP `status`. `timeout` is
    generous because creating a job may compile.
    """

    def __init__(
        self,
        url: str,
        token: str | None = None,
        *,
        state: str | os.PathLike[str] | None = None,
        timeout: float = 300.0,
    ) -> None:
        if not re.fullmatch(r"https?://\S+", url):
            raise InputError(f"The service's URL must begin with http:// or https://, not {url!r}.")
        token = token or find_token(None if state is None else Path(state))
        self._url, self._timeout = url.rstrip("/"), timeout
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        # A proxy named by the environment must not be handed the token.
        self._http = httpx.Client(headers=headers, trust_env=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def submit(self, name: str, document: Mapping[str, Any], replace: bool = False) -> Object:
        """Create a job from a problem document: `kind`, `parameters` and `solve`."""
        job: Object = self._ask("PUT", _path(name), document, replace=replace)
        return job

    def jobs(self) -> list[Object]:
        return list(self._ask("GET", ""))

    def job(self, name: str) -> Object:
        return dict(self._ask("GET", _path(name)))

    def remove(self, name: str) -> None:
        self._ask("DELETE", _path(name))

    def update(self, name: str, /, **changes: Any) -> int:
        """Replace the named data. Returns the new version, once that is on the service's disk."""
        return int(self._ask("PATCH", f"{_path(name)}/data", changes)["version"])

    def data(self, name: str) -> Object:
        return dict(self._ask("GET", f"{_path(name)}/data"))

    def plan(self, name: str, version: int = 0, wait: float = 60.0) -> Object:
        """The newest plan, waiting up to `wait` seconds for one from this version or later."""
        return dict(self._ask("GET", f"{_path(name)}/plan", version=version, wait=wait))

    def history(self, name: str) -> list[Object]:
        """The last few plans, newest first."""
        return list(self._ask("GET", f"{_path(name)}/plans"))

    def events(self, name: str) -> Iterator[tuple[str, Object]]:
        """("plan", plan) and ("failure", {"detail": why}), until the job or the service ends."""
        with self._request("GET", f"{_path(name)}/events") as response:
            event = ""
            for line in response.iter_lines():
                field, _, value = line.partition(": ")
                if field == "event":
                    event = value
                elif field == "data":
                    yield event, json.loads(value)

    def watch(self, name: str) -> Iterator[Object]:
        """The newest plan, then each better one. Raises Error if the job fails."""
        for event, content in self.events(name):
            if event == "failure":
                raise Error(content["detail"])
            yield content

    def _ask(self, method: str, path: str, body: Any = None, **query: float) -> Any:
        with self._request(method, path, body, **query) as response:
            return response.json() if response.read() else None

    @contextmanager
    def _request(
        self, method: str, path: str, body: Any = None, **query: float
    ) -> Iterator[httpx.Response]:
        content = None if body is None else _encoded(body)
        url, timeout = f"{self._url}/v1/jobs{path}", self._timeout + query.get("wait", 0)
        try:
            with self._http.stream(
                method, url, content=content, params=query, timeout=timeout
            ) as response:
                if not response.is_success:
                    raise _refusal(response)
                yield response
        except (httpx.RequestError, httpx.InvalidURL, json.JSONDecodeError) as error:
            raise Error(f"No usable answer from the service at {self._url}: {error}.") from error


def _path(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise InputError(
            "A job's name has up to 64 letters, digits, dots, dashes and underscores, and begins "
            f"with a letter or digit, unlike {name!r}."
        )
    return f"/{name}"


def _encoded(body: Mapping[str, Any]) -> str:
    members = []
    for key, value in body.items():
        try:
            members.append(json.dumps({key: value}, default=_plain, allow_nan=False)[1:-1])
        except (TypeError, ValueError) as error:
            reason = "it holds NaN or an infinity" if "Out of range" in str(error) else error
            raise InputError(f"{key!r} cannot be sent to the service: {reason}.") from None
    return f"{{{','.join(members)}}}"


def _plain(value: Any) -> Any:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


def _refusal(response: httpx.Response) -> Error:
    try:
        detail = str(json.loads(response.read())["detail"])
    except (ValueError, LookupError, TypeError):
        detail = f"The service answered {response.status_code} {response.reason_phrase}."
    if response.status_code in _BAD_INPUT:
        return InputError(detail)
    return Refusal(response.status_code, detail)
