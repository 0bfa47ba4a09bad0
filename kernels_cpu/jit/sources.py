"""A hash of the source that a kernel is made from: its module, and all that this imports.

Modules are read through their loaders, as a zip file or a frozen program has no `.py` files.
"""

import hashlib
import marshal
import sys
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

_PACKAGES = ("kernels_cpu.", "kernels_cuda.", "refimpl.")


class _Source(NamedTuple):
    digest: bytes
    names: frozenset[str]  # All that its top level mentions, which includes what it imports.


@cache
def fingerprint(*modules: str) -> str:
    """It changes with these modules and with any of ours that they import, however indirectly."""
    used = list(modules)
    for module in used:  # The list grows until it is complete.
        used += _imported_by(module).difference(used)
    digest = hashlib.sha256()
    for module in sorted(set(used)):
        digest.update(_read(module).digest)
    return digest.hexdigest()


@cache
def remember(module: str) -> None:
    """Read what has been imported up to this module, before an edit or an upgrade can change it.

    Otherwise a running process could store code from the old source under the new source's hash.
    """
    for name in list(sys.modules):
        if name == module or name.startswith(_PACKAGES):
            _read(name)


def _imported_by(module: str) -> set[str]:
    """`from package import module` does not spell out the full name, but it binds the module."""
    names = _read(module).names
    bound = [each for each in vars(sys.modules[module]).values() if isinstance(each, ModuleType)]
    full_names = names | {m.__name__ for m in bound if m.__name__.rpartition(".")[2] in names}
    return {name for name in full_names if name.startswith(_PACKAGES)}


@cache
def _read(module: str) -> _Source:
    """The text is the same under every Python. Only a copy without it is known by its bytecode."""
    loader: Any = sys.modules[module].__loader__
    code, text = loader.get_code(module), loader.get_source(module)
    # Later versions of marshal's format depend on reference counts, and so differ between runs.
    content = marshal.dumps(code, 2) if text is None else text.encode()
    return _Source(hashlib.sha256(content).digest(), frozenset(code.co_names))
