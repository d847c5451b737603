"""The errors that users can act on. Each message names a cause and a remedy."""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any, TypeVar

T = TypeVar("T")


class KernmetaError(Exception):
    """Commands print these as one short message, with no traceback."""


class InputError(KernmetaError, ValueError):
    """A wrong argument, shape, flag or file."""


class NumericalError(KernmetaError, FloatingPointError):
    """A loss or a gradient that is not finite. If training stopped, `trained` is its last state."""

    trained: Any = None


def choose(what: str, name: str, options: Mapping[str, T]) -> T:
    """Looks `name` up, or lists every valid choice."""
    if name not in options:
        raise InputError(f"Unknown {what} {name!r}. Choose from: {', '.join(options)}.")
    return options[name]


def at_least(minimum: float, **values: float) -> None:
    """Refuses the first of `values` that is below `minimum`, or NaN."""
    for name, value in values.items():
        if not value >= minimum:
            raise InputError(f"{name} must be at least {minimum}, not {value}.")


def require(module: str, extra: str) -> ModuleType:
    """Imports an optional library, or names the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise KernmetaError(
            f'This needs {error.name}. In a clone of kernmeta, run: pip install ".[{extra}]"'
        ) from error
