"""Writing a file so that nobody ever sees half of it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary name beside `path`, with its suffix, and move it there on success.

    A file that is replaced hands on its permissions.
    """
    destination = Path(os.path.realpath(path))
    if not destination.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: its folder does not exist")
    temporary = destination.with_name(f".lumagrid-{os.urandom(8).hex()}{Path(path).suffix}")
    inherits = os.name == "posix" and destination.is_file()
    try:
        try:
            # The old file may be private, so nobody else may open the new one meanwhile.
            temporary.touch(0o600 if inherits else 0o666, exist_ok=False)
        except OSError as error:
            raise type(error)(f"cannot write {path}: {error.strerror}") from None
        yield temporary
        if inherits:
            _copy_permissions(destination, temporary)
        os.replace(temporary, destination)
    finally:
        temporary.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    """Copy what this user and this file system allow: only root may give a file away."""
    status = old.stat()
    with suppress(OSError):
        shutil.copystat(old, new)  # The mode, and access lists where they are attributes.
        os.utime(new)
    with suppress(OSError):
        shutil.chown(new, group=status.st_gid)
        shutil.chown(new, user=status.st_uid)
