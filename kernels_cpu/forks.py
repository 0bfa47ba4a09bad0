"""When this process may use Numba's threads, and what must not be caught halfway by a fork.

This module is imported with `lumagrid`, so it must not import Numba.
"""

# Fork hooks run last first. If logging's ran before ours, it would hold a lock that Numba needs.
import logging  # noqa: F401
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# Held while kernels are imported or compiled. A child forked meanwhile would inherit import and
# compiler locks that no thread of its own will ever release, so a fork waits for it.
preparing = threading.RLock()

_held_across_fork: list[Any] = []
_forked = False
_one_thread = ContextVar("one_thread", default=False)


def threads_allowed() -> bool:
    """False in a forked child, which OpenMP would kill, and inside `one_thread`."""
    return not (_forked or _one_thread.get())


@contextmanager
def one_thread() -> Iterator[None]:
    """Run kernels on the calling thread alone, for callers that are parallel themselves."""
    token = _one_thread.set(True)
    try:
        yield
    finally:
        _one_thread.reset(token)


def _before_fork() -> None:
    preparing.acquire()
    _held_across_fork.append(preparing)
    compiler = getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
    if compiler is not None:
        compiler.acquire()
        _held_across_fork.append(compiler)


def _after_fork() -> None:
    # Take the list first: once `preparing` is free, another thread's fork may add to it.
    locks = _held_across_fork[::-1]
    _held_across_fork.clear()
    for lock in locks:
        lock.release()


def _in_child() -> None:
    global _forked
    _forked = True
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
