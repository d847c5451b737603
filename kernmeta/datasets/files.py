"""Finds a data set's file in the user's folder, or else downloads and caches it."""

import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

import pooch

from kernmeta.datasets import cache
from kernmeta.errors import InputError


class Source(NamedTuple):
    """A published file, which belongs at `<data_dir>/<folder>/<name>`."""

    folder: str
    name: str
    url: str
    checksum: str

    def locate(self, data_dir: str | Path | None) -> Path:
        """The file under `data_dir` or, without one, in the cache."""
        if not data_dir:
            return self._download()
        root = Path(data_dir).expanduser()
        places = [root / self.folder / self.name, root / self.name]
        for path in places:
            if path.is_file():
                return path
        raise InputError(
            f"{places[0]} is missing. Download {self.url} to there, or leave out --data_dir to "
            "have it downloaded."
        )

    def unpacked(self, data_dir: str | Path | None) -> Path:
        """The folder that holds this zip file's contents: the user's own, or one in the cache."""
        own = Path(data_dir or "").expanduser() / self.folder
        if data_dir and (own / self.name).with_suffix("").is_dir():
            return own
        archive = self.locate(data_dir)
        target = cache.root() / "unpacked" / cache.signature([archive])
        if not target.is_dir():
            target.parent.mkdir(parents=True, exist_ok=True)
            scratch = Path(tempfile.mkdtemp(dir=target.parent))
            try:
                with zipfile.ZipFile(archive) as opened:
                    opened.extractall(scratch)
                scratch.rename(target)  # Only now can a later run find it.
            except (OSError, zipfile.BadZipFile) as error:
                if not target.is_dir():
                    raise InputError(
                        f"Cannot unpack {archive}: {error}. Replace it with {self.url}."
                    ) from error
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
        return target

    def _download(self) -> Path:
        # Pooch moves a download into the cache only once its checksum is right.
        path = cache.root() / self.folder
        store = pooch.create(
            path, base_url="", registry={self.name: self.checksum}, urls={self.name: self.url}
        )
        try:
            return Path(store.fetch(self.name))
        except (OSError, ValueError) as error:
            cause = type(error).__name__ if isinstance(error, OSError) else "wrong checksum"
            raise InputError(
                f"Could not download {self.url} ({cause}). Try again, or save it as "
                f"DIR/{self.folder}/{self.name} and pass --data_dir=DIR."
            ) from error
