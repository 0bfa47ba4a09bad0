"""Parameters that several functions share are described once, and copied in for `help`."""

import re
from collections.abc import Mapping
from typing import Any

_SHARED = """
    channel_axis : int, None or "auto"
        The axis of the channels, or None if there is none. Axes before the image's are a batch.
        "auto" takes two axes as a grey image, and otherwise a last axis of 1 to 4 as channels.
    out : array, optional
        An array of the result's shape, type and device, which is filled and returned.
    backend : {"auto", "cpu", "cuda", "reference"}
        Where to compute. "auto" follows the data, and "reference" is slow, plain NumPy.
    check_values : bool
        Whether to raise `ValueError` for NaN, infinity and values far outside a range, where
        there is one. Without the check, the result near such pixels means nothing.
"""
_POINTER = re.compile(r"^( *)([\w, ]+)\n +As for (?:`(\w+)`|every .*?\.md)\.( ?)", re.MULTILINE)


def complete(function: Any, others: Mapping[str, Any]) -> None:
    """Replace each "As for ..." in a function's docstring by the entries that it points to."""

    def entries(pointer: re.Match[str]) -> str:
        indent, names, other, goes_on = pointer.groups()
        text, lines = others[other].__doc__ if other else _SHARED, []
        for name in names.split(", "):
            entry = re.search(rf"^( *){name} : .*(\n\1 +\S.*)+", text, re.MULTILINE)
            assert entry, name
            lines += [indent + line.removeprefix(entry[1]) for line in entry[0].splitlines()]
        return "\n".join(lines) + (goes_on and f"\n{indent}    ")

    if function.__doc__:  # Python's option -OO removes them.
        function.__doc__ = _POINTER.sub(entries, function.__doc__)
