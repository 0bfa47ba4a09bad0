"""Compiled kernels on disk, so that only the first process compiles them.

A file's name is a hash of everything that decides its code, so it can never be stale. It appears
whole or not at all, and starts with a checksum, as the driver would trust a damaged kernel.
"""

import hashlib
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kernels_cuda.jit import toolkit

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_NAME_DIGITS = 32


def fetch(name: str, variant: str, compile_anew: Callable[[], bytes]) -> bytes:
    """A kernel's machine code: from the disk if it is there and intact, and otherwise compiled."""
    folder, key = (
        toolkit.cache_folder(),
        f"{_SOURCES} {toolkit.versions()} {name} {variant}".encode(),
    )
    if folder is None:
        return compile_anew()
    path = folder / f"{name}-{hashlib.sha256(key).hexdigest()[:_NAME_DIGITS]}.cuda"
    with suppress(OSError):
        stored = path.read_bytes()
        checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(key + code).digest():
            return code
    code = compile_anew()
    _write(path, hashlib.sha256(key + code).digest() + code)
    return code


def _write(path: Path, content: bytes) -> None:
    draft = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
    try:
        with suppress(OSError):  # A full disk only costs the next process some time.
            draft.write_bytes(content)
            os.replace(draft, path)
    finally:
        with suppress(OSError):
            draft.unlink()


def _hash_sources() -> str:
    """Kernels take constants from the references, so their sources count too."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for folder in (package, package.with_name("refimpl")):
        for source in sorted(folder.rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()


_SOURCES = _hash_sources()  # Now, as an upgrade may replace the files under a running process.
