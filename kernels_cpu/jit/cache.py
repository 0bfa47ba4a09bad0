"""Machine code on disk, for both back ends: what the install brought, and what was compiled since.

A file's name holds a hash of everything that decides its code, so it is never stale. It starts with
a checksum, because damaged machine code would crash every later process. A file that fails the
check counts as missing, and is compiled again.
"""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import numba

PRECOMPILED = Path(__file__).parents[1] / "precompiled"
SUFFIX = ".kernel"
MAX_BYTES = 128 * 2**20  # Beyond this, the files that have lain unused for longest are deleted.

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_NAME_DIGITS = 32
_may_compile = ContextVar("may_compile", default=True)


class NotCompiledError(Exception):
    """A kernel is not on disk, and `stored_only` forbids compiling it."""


def fetch(name: str, key: str, compile_anew: Callable[[], bytes]) -> bytes:
    """The code that is stored for `key`, or else new code. `name` only labels its file."""
    file = f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:_NAME_DIGITS]}{SUFFIX}"
    for path, stored in _copies(file):
        code = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] == _checksum(file, code):
            _log("loaded from", path)
            return code
    if not _may_compile.get():
        raise NotCompiledError(name)
    announce_compiling()
    code = compile_anew()
    if folder := writable_folder():
        with suppress(OSError):  # A full disk only costs the next process some time.
            _write(folder / file, _checksum(file, code) + code)
            _trim(folder)
    return code


@contextmanager
def stored_only() -> Iterator[None]:
    """Raise `NotCompiledError` in place of compiling, to find out whether a call is ready."""
    token = _may_compile.set(False)
    try:
        yield
    finally:
        _may_compile.reset(token)


@cache
def announce_compiling() -> None:
    """Tell a person at a terminal, once, why they are waiting. A log hears nothing."""
    with suppress(AttributeError, OSError, ValueError):  # Standard error may be missing or closed.
        if sys.stderr.isatty():
            print("lumagrid: compiling kernels for this call, which takes seconds", file=sys.stderr)


def writable_folder() -> Path | None:
    """Where new code goes."""
    return next(filter(_is_writable, _folders()), None)


def _folders() -> Iterator[Path]:
    """In the order of Numba's own cache, which users already know how to steer."""
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, "lumagrid")
    if not getattr(sys, "frozen", False):  # A frozen program may be unpacked afresh for each run.
        yield PRECOMPILED.with_name("__pycache__") / "kernels"
    users = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache"
    yield Path(os.path.expanduser(users), "lumagrid")


def _is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder.is_dir() and os.access(folder, os.W_OK)


def _copies(file: str) -> Iterator[tuple[Path, bytes]]:
    """The file as the install has it, and then as each folder has it, up to the writable one."""
    loader: Any = sys.modules[__name__].__loader__  # It also reads from inside a zip file.
    with suppress(OSError):
        yield PRECOMPILED / file, loader.get_data(str(PRECOMPILED / file))
    for folder in _folders():
        with suppress(OSError):
            os.utime(folder / file)  # So that `_trim` sees that it is in use.
        with suppress(OSError):
            yield folder / file, (folder / file).read_bytes()
        if _is_writable(folder):
            return


def _checksum(file: str, code: bytes) -> bytes:
    return hashlib.sha256(file.encode() + code).digest()


def _write(path: Path, content: bytes) -> None:
    """Replace the file in one step, so that other processes never see part of it."""
    draft = path.with_name(f"draft-{os.urandom(8).hex()}{SUFFIX}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    _log("saved to", path)


def _trim(folder: Path) -> None:
    files = [(path.stat(), path) for path in folder.glob(f"*{SUFFIX}")]
    size = sum(status.st_size for status, _ in files)
    for status, path in sorted(files, key=lambda file: file[0].st_mtime):
        if size > MAX_BYTES:
            path.unlink(missing_ok=True)
            size -= status.st_size


def _log(event: str, path: Path) -> None:
    if numba.config.DEBUG_CACHE:
        print(f"[cache] data {event} {path}")
