"""A simulator in any language, behind the UM-Bridge HTTP protocol (version 1.0)."""

import json
import re
import ssl
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import httpx
import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.checks import positive_number, whole_number
from mlmc_stream.core.errors import InputError, unknown_name
from mlmc_stream.core.protocols import Data, Frozen, Pair, Sampler, Stream
from mlmc_stream.core.risk import Risk
from mlmc_stream.models.samples import Unusable
from mlmc_stream.models.simulator import BlackBox

MAX_CONCURRENCY = 256
MAX_OUTPUTS = 10_000
_OWN_KEYS = ("level", "finest", "seed")
_CONNECT_SECONDS = 10.0
_SAMPLES_PER_CONNECTION = 8
# Seeds fit a signed 32-bit integer, which every language has.
_SEEDS = 2**31
# The reference server prints Python's spelling of numbers that JSON lacks.
_NOT_FINITE = re.compile(rb"-?\b(nan|inf)\b")


class Failed(Unusable):
    """One request failed in a way that a `failure_loss` covers."""


class Layout(NamedTuple):
    """The sizes of a model's input and output vectors."""

    inputs: list[int]
    outputs: list[int]
    has_gradient: bool


class UMBridge(BlackBox):
    """The model `name` of the UM-Bridge server at `url`.

    Its input vectors, joined, are x. Its output vectors, joined, are the outputs, loss first. Each
    request's `config` has `level`, `seed` and `finest`, the finer level of the pair, beside the
    given `config` and the problem's data. The two members of a pair share `seed` and `finest`.

    Each process keeps up to `concurrency` requests open, and waits `timeout` seconds for one. With
    `failure_loss`, a sample that crashes the model, times out or is not finite counts as that loss.
    """

    def __init__(
        self,
        url: str,
        name: str,
        config: Mapping[str, Any] | None = None,
        cost: Callable[[int], float] | None = None,
        max_level: int | None = None,
        concurrency: int = 4,
        timeout: float | None = 600.0,
        failure_loss: float | None = None,
        controls: Mapping[int, float | Callable[..., float]] | None = None,
    ) -> None:
        self._concurrency = whole_number("concurrency", concurrency, 1, MAX_CONCURRENCY) or 1
        batch_size = _SAMPLES_PER_CONNECTION * self._concurrency
        super().__init__(cost, max_level, batch_size, failure_loss, controls)
        if not isinstance(name, str):
            raise InputError(f"name must be the name of a model on the server, not {name!r}.")
        if not (config is None or isinstance(config, Mapping)):
            raise InputError(f"config must map names to values, not {config!r}.")
        self._url, self._place = _read_url(url)
        self._name, self._config = name, _as_json(config or {})
        self._seconds = positive_number("timeout", timeout)

    def check(self, x0: Floats, data: Data, risks: Sequence[Risk]) -> None:
        config = self._config | _as_json(data)
        try:
            with self._client() as client:
                size = sum(self._layout(client, config).inputs)
        except Unusable as error:
            raise InputError(f"The model {error}.") from None
        if size != x0.size:
            raise InputError(
                f"The model {self._name!r} at {self._place} takes {size} inputs, "
                f"but x0 has {x0.size} variables."
            )

    def bind(self, data: Data, frozen: Frozen) -> Sampler:
        config = self._config | _as_json(data)
        known: list[Layout] = []

        def sampler(x: Floats, level: int, n: int, stream: Stream, gradients: int) -> Pair:
            seeds = stream.generator().integers(_SEEDS, size=n).tolist()
            configs = [
                config | {"level": member, "finest": level, "seed": seed}
                for member in ((level, level - 1) if level else (0,))
                for seed in seeds
            ]
            with self._client() as client, ThreadPoolExecutor(self._concurrency) as threads:
                if not known:
                    known.append(self._layout(client, config))
                layout = known[0]
                wanted = min(int(gradients), sum(layout.outputs)) * layout.has_gradient
                # On an error, `map` cancels the requests that have not started.
                runs = threads.map(lambda own: self._run(client, layout, x, own, wanted), configs)
                values, slopes = (np.array(part) for part in zip(*runs, strict=True))
            fine, coarse = slice(n), slice(n, None)
            return Pair(
                values[fine],
                values[coarse] if level else None,
                slopes[fine] if wanted else None,
                slopes[coarse] if wanted and level else None,
            )

        return sampler

    def _client(self) -> httpx.Client:
        return httpx.Client(
            base_url=self._url,
            verify=_certificates(),
            timeout=httpx.Timeout(self._seconds, connect=_CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=self._concurrency),
            trust_env=False,
        )

    def _layout(self, client: httpx.Client, config: dict[str, Any]) -> Layout:
        first = {"config": config | dict.fromkeys(_OWN_KEYS, 0)}
        try:
            names = self._ask(client, "Info", None, "models")
            if self._name not in names:
                raise unknown_name("UM-Bridge model", self._name, map(str, names))
            layout = Layout(
                [int(size) for size in self._ask(client, "InputSizes", first, "inputSizes")],
                [int(size) for size in self._ask(client, "OutputSizes", first, "outputSizes")],
                bool(self._ask(client, "ModelInfo", {}, "support").get("Gradient")),
            )
        except InputError:
            raise
        except (TypeError, ValueError, AttributeError):
            raise Unusable(f"at {self._place} does not follow the UM-Bridge protocol") from None
        if not 1 <= (outputs := sum(layout.outputs)) <= MAX_OUTPUTS:
            raise Unusable(f"at {self._place} has {outputs:,} outputs, not 1 to {MAX_OUTPUTS:,}")
        return layout

    def _run(
        self, client: httpx.Client, layout: Layout, x: Floats, config: dict[str, Any], wanted: int
    ) -> tuple[Floats, Floats]:
        """The outputs of one run, and the gradients of the first few."""
        vectors = [part.tolist() for part in np.split(x, np.cumsum(layout.inputs))[:-1]]
        body = {"input": vectors, "config": config}
        values, slopes = np.full(sum(layout.outputs), np.nan), np.zeros((wanted, x.size))
        places = [(at, entry) for at, size in enumerate(layout.outputs) for entry in range(size)]
        try:
            outputs = self._joined(self._ask(client, "Evaluate", body, "output"), values.size)
            for row, (at, entry) in enumerate(places[:wanted]):
                sensitivity = np.eye(1, layout.outputs[at], entry)[0].tolist()
                of_output = body | {"outWrt": at, "sens": sensitivity}
                parts = [
                    self._ask(client, "Gradient", of_output | {"inWrt": vector}, "output")
                    for vector in range(len(vectors))
                ]
                slopes[row] = self._joined(parts, x.size)
        except Failed as error:
            if self.failure_loss is None:
                raise Unusable(f"{error} for seed {config['seed']}") from None
            return values, slopes
        return outputs, slopes

    def _joined(self, vectors: Any, size: int) -> Floats:
        try:
            return np.array([item for vector in vectors for item in vector], float).reshape(size)
        except (TypeError, ValueError):
            raise Unusable(f"at {self._place} did not answer with {size} numbers") from None

    def _ask(self, client: httpx.Client, route: str, body: dict[str, Any] | None, key: str) -> Any:
        """One field of an answer. Error texts continue the words "The model"."""
        where = f"at {self._place}"
        try:
            if body is None:
                response = client.get(route)
            else:
                response = client.post(route, json={"name": self._name} | body)
        except httpx.ReadTimeout:
            raise Failed(f"{where} gave no answer to /{route} in {self._seconds:g} s") from None
        except (httpx.ReadError, httpx.RemoteProtocolError):
            raise Failed(f"{where} closed the connection during /{route}") from None
        except httpx.RequestError as error:
            raise Unusable(f"{where} could not be reached ({error})") from None
        try:
            content = response.content
            answer = json.loads(_NOT_FINITE.sub(b"NaN", content) if key == "output" else content)
        except ValueError:
            answer = None
        if isinstance(answer, dict) and isinstance(fault := answer.get("error"), dict):
            kind, message = fault.get("type"), str(fault.get("message"))[:300]
            raise Unusable(f"{where} refused /{route} ({kind!r}: {message!r})")
        if response.status_code == httpx.codes.INTERNAL_SERVER_ERROR:
            raise Failed(f"{where} failed during /{route} (HTTP 500; see the server's log)")
        if not (response.is_success and isinstance(answer, dict) and key in answer):
            status = response.status_code
            raise Unusable(f"{where} gave no UM-Bridge answer to /{route} (HTTP {status})")
        return answer[key]


@cache
def _certificates() -> ssl.SSLContext:
    """Loading them takes longer than many requests."""
    return httpx.create_ssl_context()


def _read_url(url: Any) -> tuple[str, str]:
    """The address, and its host and port, which hold no password and so may be shown."""
    try:
        address = httpx.URL(url)
    except (TypeError, httpx.InvalidURL):
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or (address.port or 0) >> 16:
        raise InputError("url must be an HTTP address, like 'http://127.0.0.1:4242'.")
    return str(address), address.netloc.decode()


def _as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    plain = {}
    for name, value in values.items():
        if name in _OWN_KEYS:
            raise InputError(
                f"{name!r} is set for each request, so config and data cannot have it."
            )
        try:
            plain[name] = json.loads(json.dumps(value, allow_nan=False, default=_listed))
        except (TypeError, ValueError):
            raise InputError(
                f"{name!r} goes to the server as JSON, so it must be text, finite numbers, "
                "or lists, arrays or dictionaries of them."
            ) from None
    return plain


def _listed(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError
    return value.tolist()
