"""Finds a data set's file in the user's folder, or else downloads and caches it."""

from pathlib import Path
from typing import NamedTuple

import pooch

from kernmeta.errors import InputError


class Source(NamedTuple):
    """A published file, which belongs at `<data_dir>/<folder>/<name>`."""

    folder: str
    name: str
    url: str
    sha256: str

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

    def _download(self) -> Path:
        # Pooch moves a download into the cache only once its checksum is right.
        cache = pooch.create(
            pooch.os_cache("kernmeta"),
            base_url="",
            env="KERNMETA_DATA",
            registry={f"{self.folder}/{self.name}": f"sha256:{self.sha256}"},
            urls={f"{self.folder}/{self.name}": self.url},
        )
        try:
            return Path(cache.fetch(f"{self.folder}/{self.name}"))
        except (OSError, ValueError) as error:
            cause = type(error).__name__ if isinstance(error, OSError) else "wrong checksum"
            raise InputError(
                f"Could not download {self.url} ({cause}). Try again, or save it as "
                f"DIR/{self.folder}/{self.name} and pass --data_dir=DIR."
            ) from error
