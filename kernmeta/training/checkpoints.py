"""A run's folder of checkpoints: the newest, and one before it in case that is damaged."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
from jaxtyping import PyTree

from kernmeta import storage
from kernmeta.errors import InputError
from kernmeta.training import devices
from kernmeta.training.runs import History, Progress
from kernmeta.training.step import Carry

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Keeps other processes out of `directory`. The lock dies with the process that holds it."""
    with contextlib.ExitStack() as stack:

        def lock() -> None:
            try:
                directory.mkdir(parents=True, exist_ok=True)
                path = directory.resolve() / ".lock"
                stack.enter_context(filelock.FileLock(path, timeout=0, is_singleton=True))
            except filelock.Timeout:
                raise InputError(
                    f"Another process is using {directory}. Wait for it, or choose another folder."
                ) from None
            except OSError as error:
                raise InputError(
                    f"Cannot use {directory}: {error.strerror}. Choose another folder."
                ) from None

        devices.on_leader(lock)
        yield


def refuse_other_run(directory: Path, theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
    """Raises, naming the differences, unless the two runs' settings agree.

    A setting that only one side has does not count: later releases add settings.
    """
    names = [name for name in ours if name in theirs and ours[name] != theirs[name]]
    if names:
        differences = "; ".join(
            f"{name} is {theirs[name]} there, {ours[name]} here" for name in names
        )
        raise InputError(
            f"{directory} holds a different run: {differences}. Use the same settings to resume "
            "it, or choose another folder."
        )


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    """The checkpoints of the run that `identity` describes."""

    directory: Path
    identity: Mapping[str, Any]

    def save(self, progress: Progress) -> None:
        metadata = {"identity": self.identity, "history": dataclasses.asdict(progress.history)}
        path = self.directory / f"checkpoint-{progress.history.steps:09d}.safetensors"

        def write() -> None:
            storage.save(path, storage.flatten(_tree(progress)), metadata)
            stale = [other for other in self._paths() if other < path][1:]
            for other in [*stale, *self.directory.glob(f".*{storage.PARTIAL_SUFFIX}")]:
                other.unlink()

        devices.on_leader(write)

    def restore(self, fresh: Progress) -> Progress:
        """The newest sound checkpoint, or `fresh` if there is none."""
        found = devices.on_leader(self._read)
        if found is None:
            return fresh
        arrays, metadata = found
        refuse_other_run(self.directory, metadata["identity"], self.identity)
        tree = storage.unflatten(_tree(fresh), arrays)
        best = tree.pop("best")
        return Progress(
            Carry(**tree), (best["params"], best["state"]), History(**metadata["history"])
        )

    def _paths(self) -> list[Path]:
        return sorted(self.directory.glob(f"checkpoint-{'[0-9]' * 9}.safetensors"), reverse=True)

    def _read(self) -> tuple[dict, dict] | None:
        paths = self._paths()
        for path in paths:
            try:
                return storage.load(path)
            except storage.DamagedFileError as error:
                if path == paths[-1]:
                    remedy = "No earlier checkpoint is sound. Delete the folder to start again."
                    raise storage.DamagedFileError(f"{error} {remedy}") from None
                _log.warning("%s Falling back to the checkpoint before it.", error)
        return None


def _tree(progress: Progress) -> PyTree:
    params, state = progress.best
    return {**progress.carry._asdict(), "best": {"params": params, "state": state}}
