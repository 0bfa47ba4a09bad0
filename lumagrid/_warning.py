"""Warnings that point at the user's own line, however many of our functions lie between."""

import inspect
import warnings

_IN_BETWEEN = ("lumagrid.", "torch._dynamo.")  # PyTorch's wrapper comes from `untraced`.


def warn(message: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(_IN_BETWEEN):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
