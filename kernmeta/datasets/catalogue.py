"""Image classification sets of tensorflow-datasets. Reading one does not need TensorFlow."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from kernmeta.datasets import cache
from kernmeta.datasets.folders import Images, Splits, decoded, split_classes
from kernmeta.datasets.pictures import Format
from kernmeta.errors import InputError


def read_tfds(
    name: str,
    data_dir: str | Path | None = None,
    size: int = 84,
    channels: int = 3,
    *,
    ways: int = 2,
    seed: int = 0,
) -> Splits:
    """Pools all of a set's own splits, which share their classes, and splits that by class.

    `name` is a name in the catalogue, or the folder of a prepared set.
    """
    import tensorflow_datasets as tfds

    builder = _prepared(tfds, name, data_dir)
    image, label = _columns(tfds, builder)
    sources = list(builder.as_data_source(decoders={image: tfds.decode.SkipDecoding()}).values())
    places = [(source, row) for source in sources for row in range(len(source))]
    folder = Path(builder.data_dir).resolve()
    version = cache.signature(sorted(folder.iterdir()))

    def picture(row: int) -> io.BytesIO:
        source, index = places[row]
        file = io.BytesIO(source[index][image])
        file.name = f"number {row} of {name}"
        return file

    def part(split: str, classes: list[str]) -> Images:
        rows = np.flatnonzero(np.isin(labels, classes))
        pixels = decoded(
            (folder, split, ways, seed),
            version,
            len(rows),
            lambda span: [picture(row) for row in rows[span]],
            Format(size, channels),
        )
        return Images(pixels, labels[rows])

    codes = cache.array(
        folder, version, len(places), lambda: iter([np.array([s[i][label] for s, i in places])])
    )
    # A set whose test labels are secret marks them as -1, which here is a class of no split.
    labels = np.array([*builder.info.features[label].names, ""])[codes]
    return Splits(*map(part, Splits._fields, split_classes(set(labels) - {""}, ways, seed)))


def _prepared(tfds: Any, name: str, data_dir: str | Path | None) -> Any:
    if (Path(name) / "dataset_info.json").is_file():
        builder = tfds.builder_from_directory(name)
    else:
        try:
            builder = tfds.builder(name, data_dir=data_dir or None, file_format="array_record")
            if not builder.is_prepared():
                builder.download_and_prepare(
                    download_config=tfds.download.DownloadConfig(try_download_gcs=False)
                )
        except (tfds.core.registered.DatasetNotFoundError, ValueError) as error:
            raise InputError(
                f"{name!r} is neither a folder nor a set that tensorflow-datasets can give: "
                f"{str(error).splitlines()[0]}"
            ) from error
        except ImportError as error:
            raise InputError(
                f"Preparing {name} needs {error.name or 'tensorflow'}, once. Install it with pip."
            ) from error
    if builder.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
        raise InputError(
            f"{builder.data_dir} is not in the array_record format. Choose another data_dir, to "
            "have the set prepared again."
        )
    return builder


def _columns(tfds: Any, builder: Any) -> tuple[str, str]:
    features = builder.info.features
    image, label = (builder.info.supervised_keys or ("image", "label"))[:2]
    kinds = {image: tfds.features.Image, label: tfds.features.ClassLabel}
    if not all(key in features and isinstance(features[key], kind) for key, kind in kinds.items()):
        raise InputError(
            f"{builder.name} is not a set of labelled images. It has: {', '.join(features.keys())}."
        )
    return image, label
