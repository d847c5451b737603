"""Frozen encoders of photos and text, by their Hugging Face names or from a folder."""

import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from jaxtyping import Float

from kernmeta.encoders.dinov2 import Photos
from kernmeta.encoders.sentences import Sentences
from kernmeta.errors import InputError, require

PHOTOS = "facebook/dinov2-small"
TEXT = "sentence-transformers/all-MiniLM-L6-v2"
_FAMILIES: dict[str, type[Photos] | type[Sentences]] = {"dinov2": Photos, "bert": Sentences}


class Pretrained:
    """A model's published settings and weights. Call it on picture files or on strings."""

    def __init__(self, name: str, config: Mapping[str, Any], arrays: Mapping[str, np.ndarray]):
        self.name, self.config, self.arrays = name, config, arrays
        self.takes_photos = config["model_type"] == "dinov2"
        try:
            self.network = _FAMILIES[config["model_type"]](config, arrays)
        except (KeyError, InputError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise _unsupported(name, str(cause)) from error

    def __call__(self, items: Sequence[Any]) -> Float[np.ndarray, "n d"]:
        wanted = "picture's path" if self.takes_photos else "string"
        if isinstance(items, str | Path) or getattr(items, "ndim", 1) != 1:
            raise InputError(f"{self.name} takes a list, with a {wanted} for each item.")
        items = list(items)
        for index, item in enumerate(items):
            if not isinstance(item, (str | Path) if self.takes_photos else str):
                raise InputError(f"Item {index} is {item!r:.40}, but {self.name} needs a {wanted}.")
        if not items:
            return np.empty((0, self.config["hidden_size"]), np.float32)
        return self.network(items)

    def __repr__(self) -> str:
        return f"pretrained({self.name!r})"

    def __deepcopy__(self, memo: Any) -> "Pretrained":
        return self  # It never changes, and scikit-learn's `clone` copies its arguments.


def pretrained(name: str | Path) -> Pretrained:
    """Loads a DINOv2 model or a BERT sentence encoder. Weights are downloaded once, and cached.

    Args:
        name: A folder laid out as on the Hugging Face hub or, if there is none, a name there.
    """
    folder = Path(name).expanduser()
    return _load(str(name), folder) if folder.is_dir() else _from_hub(str(name))


@functools.lru_cache(maxsize=2)
def _from_hub(name: str) -> Pretrained:
    return _load(name, None)


def _load(name: str, folder: Path | None) -> Pretrained:
    def locate(file: str) -> Path:
        if folder:
            return folder / file
        hub = require("huggingface_hub", "pretrained")
        # The cache comes first, so that a model that is here needs no network.
        cached = hub.try_to_load_from_cache(name, file)
        return Path(cached if isinstance(cached, str) else hub.hf_hub_download(name, file))

    try:
        config = json.loads(locate("config.json").read_bytes())
        family = _FAMILIES.get(config.get("model_type"))
        if family is None or config.get("hidden_act") != "gelu":
            raise _unsupported(name, f"it is a {config.get('model_type')} model")
        files = {file: locate(file).read_bytes() for file in family.FILES}
        weights = safetensors.numpy.load_file(locate("model.safetensors"))
        arrays = {key: np.asarray(array, np.float32) for key, array in weights.items()}
        for file, content in files.items():
            if file.endswith("config.json"):
                config = json.loads(content) | config
            else:
                arrays[file] = np.frombuffer(content, np.uint8)
    except InputError:
        raise
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        cause = str(error).strip().splitlines()[0].rstrip(".")
        raise InputError(
            f"Could not load the encoder {name!r}: {cause}. Check the name and the network, or "
            "give a folder that holds the model."
        ) from error
    return Pretrained(name, config, arrays)


def _unsupported(name: str, cause: str) -> InputError:
    return InputError(
        f"Cannot use {name!r}: {cause}. Choose a model like {PHOTOS} or {TEXT}, or compute "
        "features yourself and pass them as arrays."
    )
