"""When this process may use Numba's threads, and what a fork or Ctrl-C must not catch halfway.

This module is imported with `lumagrid`, so it must not import Numba.
"""

# Fork hooks run last first. If logging's ran before ours, it would hold a lock that Numba needs.
import logging  # noqa: F401
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

_FLAGS_FIELD, _FORKED_WITHOUT_EXEC = 6, 0x40  # See proc_pid_stat(5), and Linux's PF_FORKNOEXEC.


class _Preparing:
    """Entered while kernels are imported or compiled. It may be entered again from inside.

    A child forked meanwhile would inherit import and compiler locks that no thread of its own will
    ever release, so a fork waits. Ctrl-C would leave Numba half imported, or its tables half
    filled, for the rest of the process, so it waits too, and takes effect on the way out.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._handlers: list[Any] = []  # Of Ctrl-C, as the main thread found them on each entry.
        self._interrupted = False

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            handler = signal.getsignal(signal.SIGINT)
            if callable(handler):  # Otherwise the signal raises nothing in Python.
                signal.signal(signal.SIGINT, self._postpone)
            self._handlers.append(handler)
        self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()
        if threading.current_thread() is threading.main_thread():
            handler = self._handlers.pop()
            if callable(handler):
                signal.signal(signal.SIGINT, handler)
                if self._interrupted:
                    self._interrupted = False
                    handler(signal.SIGINT, None)

    def _postpone(self, *_: object) -> None:
        self._interrupted = True


def _inherited_openmp() -> bool:
    """Whether this is the forked child of a process that used Numba's OpenMP, but not lumagrid.

    No hook of ours saw that fork, but Linux flags a process until it starts another program.
    """
    # The errors mean: Numba is not imported, its threads are not started, or this is not Linux.
    with suppress(KeyError, AttributeError, ValueError, OSError):
        if sys.modules["numba"].threading_layer() == "omp":
            with open("/proc/self/stat", "rb") as status:
                after_the_name = status.read().rpartition(b")")[2].split()
            return bool(int(after_the_name[_FLAGS_FIELD]) & _FORKED_WITHOUT_EXEC)
    return False


preparing = _Preparing()

_held_across_fork: list[Any] = []
_forked = _inherited_openmp()
_most_threads = ContextVar("most_threads", default=sys.maxsize)


def most_threads() -> int:
    """One in a forked child, which OpenMP would kill, and otherwise what `at_most` has set."""
    return 1 if _forked else _most_threads.get()


@contextmanager
def at_most(threads: int) -> Iterator[None]:
    """Limit the threads of kernels, for callers that manage threads themselves."""
    token = _most_threads.set(threads)
    try:
        yield
    finally:
        _most_threads.reset(token)


def _before_fork() -> None:
    preparing.lock.acquire()
    _held_across_fork.append(preparing.lock)
    if sys.modules.get("numba") is not None:
        from kernels_cpu.jit.toolkit import global_compiler_lock

        global_compiler_lock.acquire()
        _held_across_fork.append(global_compiler_lock)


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
