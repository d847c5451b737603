"""absl flags generated from a frozen dataclass, so that no module defines a global flag."""

import dataclasses
import math
import re
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from absl import flags

from kernmeta.errors import InputError, choose

T = TypeVar("T")


def option(
    default: T,
    text: str,
    *,
    choices: Collection = (),
    minimum: float = -math.inf,
    below: float = math.inf,
    check: Callable[[Any], object] = lambda item: None,
) -> T:
    """A dataclass field that is also a flag. For a list, the rules apply to each item."""

    def admit(name: str, item: Any) -> None:
        if choices and item != "":
            choose(name, item, dict.fromkeys(choices))
        if isinstance(item, int | float) and not minimum <= item < below:
            limit = "finite" if below == math.inf else f"below {below}"
            raise InputError(f"it must be at least {minimum} and {limit}.")
        check(item)

    text += f" One of: {', '.join(map(str, choices))}." if choices else ""
    return dataclasses.field(default=default, metadata={"help": text, "admit": admit})


def define(settings: type) -> flags.FlagValues:
    """A fresh set of flags, one for each field. Each checks a value as soon as it is given."""
    values, hints = flags.FlagValues(), typing.get_type_hints(settings)
    for field in dataclasses.fields(settings):
        hint, text = hints[field.name], field.metadata["help"]
        kind = (typing.get_args(hint) or (hint,))[0]
        default: Any = field.default
        if kind is bool:
            flags.DEFINE_bool(field.name, default, text, flag_values=values)
        else:
            admit = partial(field.metadata["admit"], field.name)
            parser = _Parser(kind, typing.get_origin(hint) is tuple, admit)
            flags.DEFINE(parser, field.name, default, text, flag_values=values)
    return values


class _Parser(flags.ArgumentParser):
    def __init__(self, kind: type, many: bool, admit: Callable[[Any], None]):
        self.kind, self.many, self.admit = kind, many, admit

    def parse(self, argument: Any) -> Any:
        if not isinstance(argument, str):
            return argument  # A default.
        words = (
            [word.strip() for word in argument.split(",") if word.strip()]
            if self.many
            else [argument]
        )
        try:
            items = tuple(map(self.kind, words))
        except ValueError:
            wanted = "whole number" if self.kind is int else "number"
            raise ValueError(
                f"expected {wanted}s between commas" if self.many else f"expected a {wanted}"
            ) from None
        for item in items:
            self.admit(item)
        return items if self.many else items[0]


def apply(values: flags.FlagValues, arguments: Sequence[str], where: str = "") -> None:
    """Parses `arguments` into `values`. Those of a `--flagfile` come first, so typed flags win."""
    files, rest = take("flagfile", arguments)
    for file in files:
        apply_file(values, Path(file))
    try:
        leftover = values(["", *rest])[1:]
    except flags.UnrecognizedFlagError as error:
        known = ", ".join(f"--{name}" for name in sorted(values))
        raise InputError(
            f"{where}Unknown flag '--{error.flagname}'. The flags are: {known}."
        ) from None
    except flags.Error as error:
        raise InputError(f"{where}{str(error).rstrip('.')}. See --help.") from None
    if leftover:
        raise InputError(
            f"{where}Unexpected argument {leftover[0]!r}. Write flags as --name=value, and "
            "switches as --name or --noname."
        )


def take(name: str, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The values given for one flag, and the other arguments."""
    found, rest, remaining = [], [], iter(arguments)
    for argument in remaining:
        if match := re.fullmatch(rf"--?{name}(?:=(.*))?", argument):
            found.append(next(remaining, "") if match[1] is None else match[1])
        else:
            rest.append(argument)
    return found, rest


def positional(settings: type, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The arguments that are neither a flag nor a flag's value, and the others."""
    valued = {name for name, hint in typing.get_type_hints(settings).items() if hint is not bool}
    found, rest, remaining = [], [], iter(arguments)
    for argument in remaining:
        if not argument.startswith("-"):
            found.append(argument)
        elif argument.lstrip("-") in valued | {"flagfile"}:
            rest.append(f"{argument}={next(remaining, '')}")
        else:
            rest.append(argument)
    return found, rest


def apply_file(values: flags.FlagValues, path: Path) -> None:
    """Parses a flag file line by line, so that an error can quote its line."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise InputError(
            f"Cannot read the flag file '{path}': {cause}. Check its name and contents."
        ) from None
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith(("#", "//")):
            where = f"{path}, line {number}, {line[:80]!r}: "
            # absl would take a quote or a trailing comment as part of the value.
            if not re.fullmatch(r"--?\w+(=(?![\"'\s]).*)?", line) or re.search(r"\s#", line):
                raise InputError(
                    f"{where}Write one --name=value on each line, with no quotes, and comments on "
                    "lines of their own."
                )
            if take("(?:flagfile|preset)", [line])[0]:
                raise InputError(f"{where}A flag file cannot name another. Give both as flags.")
            apply(values, [line], where)


def _text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def serialize(settings: Mapping[str, Any]) -> str:
    """A flag file of the values that are set."""
    return "".join(f"--{k}={_text(value)}\n" for k, value in settings.items() if value is not None)


def usage(description: str, values: flags.FlagValues) -> str:
    """The help text, with each flag's present value."""
    entries = (
        f"  --{name}={'' if flag.value is None else _text(flag.value)}\n"
        + flags.text_wrap(flag.help, indent=" " * 6)
        for name in values
        for flag in [values[name]]
    )
    return "\n".join([description.strip(), "", *entries])
