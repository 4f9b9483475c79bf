"""The token that guards the service."""

import os
import re
import secrets
from pathlib import Path

from mlmc_stream.core.errors import InputError

VARIABLE = "MLMC_STREAM_TOKEN"


def find_token(state: Path | None) -> str:
    """From the environment, or else from the state folder."""
    if token := os.environ.get(VARIABLE, "").strip():
        return _checked(token, VARIABLE)
    if state is None:
        raise InputError(
            f"Set {VARIABLE}, or name the service's state folder, which holds a token."
        )
    file = state / "token"
    try:
        return _checked(file.read_text(encoding="ascii", errors="replace").strip(), str(file))
    except OSError as error:
        raise InputError(f"Cannot read the token in {file}: {error.strerror}.") from None


def service_token(state: Path) -> str:
    """The token to ask for, made at the first start unless the environment has one."""
    file, draft = state / "token", state / "token.draft"
    if not os.environ.get(VARIABLE, "").strip() and not file.exists():
        try:
            draft.touch(mode=0o600)
            with draft.open("w", encoding="ascii") as opened:
                print(secrets.token_urlsafe(32), file=opened, flush=True)
                os.fsync(opened.fileno())
            draft.replace(file)
        except OSError as error:
            raise InputError(f"Cannot write the token to {file}: {error.strerror}.") from None
    return find_token(state)


def _checked(token: str, source: str) -> str:
    if not re.fullmatch("[!-~]+", token):
        raise InputError(f"The token in {source} must be printable ASCII with no spaces.")
    return token
