"""A file that `--out` or `--report` names."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from mlmc_stream.core.errors import Error, InputError


class OutFile:
    """Checked when made, so that no run is wasted; replaced whole or not at all."""

    def __init__(self, path: Path, flag: str, *suffixes: str) -> None:
        self.path = path
        self.suffix = path.suffix.lower()
        if self.suffix not in suffixes:
            endings = " or ".join(suffixes)
            raise InputError(f"{flag} takes a file ending in {endings}, not {str(path)!r}.")
        # Resolved now: a link is written through, and the model may change the working folder.
        self._target = Path(os.path.realpath(path))
        try:
            if not self._target.parent.is_dir():
                raise InputError(f"Cannot write {path}: there is no folder {self._target.parent}.")
            if self.exists() and not (self._target.is_file() and os.access(path, os.W_OK)):
                raise InputError(f"Cannot write {path}: it is read-only or not a regular file.")
            self._scratch_folder().cleanup()
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from None

    def exists(self) -> bool:
        return self._target.exists()

    def write(self, text: str) -> None:
        try:
            with self._scratch_folder() as folder:
                draft = Path(folder, self._target.name)
                with draft.open("w", encoding="utf-8", newline="") as file:
                    file.write(text)
                    file.flush()
                    os.fsync(file.fileno())
                if self.exists():
                    shutil.copymode(self._target, draft)
                draft.replace(self._target)
        except OSError as error:
            raise Error(f"Cannot write {self.path}: {error.strerror}.") from None

    def _scratch_folder(self) -> TemporaryDirectory[str]:
        # A folder, since a temporary file would keep its owner-only permissions.
        return TemporaryDirectory(dir=self._target.parent, prefix=".mlmc-stream-")
