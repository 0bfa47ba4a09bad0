"""The files that keep compiled kernels between runs.

Each starts with a hash of its name and its content. Damaged machine code would crash every later
process, so a file that does not match its hash counts as missing, and is compiled again.
"""

import hashlib
import uuid
from pathlib import Path

_HASH_BYTES = hashlib.sha256().digest_size


def read(path: Path) -> bytes | None:
    """What `write` put there, or None if the file is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[_HASH_BYTES:]
    return content if stored[:_HASH_BYTES] == _hash(path, content) else None


def write(path: Path, content: bytes) -> None:
    """Replace the file in one step, so that other processes never see part of it."""
    draft = path.with_name(uuid.uuid4().hex)
    try:
        draft.write_bytes(_hash(path, content) + content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _hash(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()
