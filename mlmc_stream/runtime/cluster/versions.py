"""What must be the same here and on a worker, for pickles to load and for bits to agree."""

import sys
from collections.abc import Mapping
from functools import cache
from hashlib import blake2b
from importlib.metadata import version
from pathlib import Path

from mlmc_stream.core.errors import InputError

_LIBRARY = Path(__file__).parents[2]


@cache
def own_versions() -> dict[str, str]:
    # Installs from different commits share a version number.
    digest = blake2b(digest_size=4)
    for file in sorted(_LIBRARY.rglob("*.py")):
        digest.update(file.read_text(encoding="utf-8").encode())
    return {
        "Python": "{}.{}".format(*sys.version_info),
        "mlmc-stream": f"{version('mlmc-stream')} (code {digest.hexdigest()})",
        "numpy": version("numpy"),
        "numba": version("numba"),
    }


def mismatch(worker: str, theirs: Mapping[str, str]) -> InputError:
    differences = "; ".join(
        f"{name} {theirs.get(name, 'unknown')} there, {ours} here"
        for name, ours in own_versions().items()
        if theirs.get(name) != ours
    )
    return InputError(
        f"The Dask worker {worker} has a version mismatch ({differences}): "
        "install the same versions on every machine."
    )
