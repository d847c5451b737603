"""What every command does around its work: help, the compilation cache and short errors."""

import gc
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn, TypeVar

from kernmeta.cli import flags
from kernmeta.errors import Interrupted, KernmetaError, choose

T = TypeVar("T")
HELP = {"-h", "--help", "--helpfull", "--helpshort"}


def execute(work: Callable[[Sequence[str]], object]) -> NoReturn:
    """Calls `work` with the command line's arguments, and exits."""
    gc.freeze()  # Otherwise the collector keeps walking the objects that JAX's import made.
    try:
        work(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:  # A reader such as `head` has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except KernmetaError as error:
        sys.exit(f"error: {error}")
    except RuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
            raise
        sys.exit(
            "error: The device ran out of memory. Lower --batch_size, or else --train_queries."
        )
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped.", file=sys.stderr)
        sys.exit(128 + (stop.number if isinstance(stop, Interrupted) else 2))
    gc.freeze()
    sys.exit(0)


def parse(settings: type[T], description: str, arguments: Sequence[str], *defaults: Path) -> T:
    """Reads the flag files `defaults`, then `arguments`. With `--help`, prints that and exits."""
    values = flags.define(settings)
    for path in defaults:
        flags.apply_file(values, path)
    flags.apply(values, [argument for argument in arguments if argument not in HELP])
    if HELP.intersection(arguments):
        print(flags.usage(description, values))
        sys.exit(0)
    return settings(**values.flag_values_dict())


def presets(folder: Path, arguments: Sequence[str]) -> tuple[list[Path], list[str]]:
    """The packaged flag files that `--preset` names, and the other arguments."""
    known = {path.stem: path for path in sorted(folder.glob("*.flags"))}
    chosen, rest = flags.take("preset", arguments)
    return [choose("preset", name, known) for name in chosen], rest


def cache_compilations() -> None:
    """Keeps compiled programs between runs, unless the user has set up JAX's cache already."""
    import jax  # Here, for a quick --help.
    import pooch

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(pooch.os_cache("kernmeta") / "compiled"))
        # JAX's default of one second would leave out most of these small programs.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
