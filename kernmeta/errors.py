"""The errors that users can act on. Each message names a cause and a remedy."""

import contextlib
import importlib
import math
import numbers
from collections.abc import Iterator, Mapping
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


class Interrupted(KeyboardInterrupt):
    """Training saved a checkpoint and stopped, because of the signal `number`."""

    def __init__(self, number: int, step: int):
        super().__init__(f"Stopped and saved at step {step:,}. Run the same again to resume.")
        self.number = number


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


def positive(**values: Any) -> None:
    """Refuses the first number that is not positive and finite. Arrays may be traced, so pass."""
    for name, value in values.items():
        if isinstance(value, numbers.Real) and not 0 < float(value) < math.inf:
            raise InputError(f"{name} must be positive and finite, not {value}.")


def _missing(error: ModuleNotFoundError, extra: str) -> str:
    return f'This needs {error.name}. In a clone of kernmeta, run: pip install ".[{extra}]"'


def require(module: str, extra: str) -> ModuleType:
    """Imports an optional library, or names the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise KernmetaError(_missing(error, extra)) from error


@contextlib.contextmanager
def exiting_without(extra: str) -> Iterator[None]:
    """For the imports at the top of a command's module, which no `execute` is around yet."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SystemExit(f"error: {_missing(error, extra)}") from None
