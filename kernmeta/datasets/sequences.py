"""DNA sequences: FASTA files, and their letters as arrays."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kernmeta.errors import InputError

MAX_BYTES = 2**30
_IUPAC = {"A": "A", "C": "C", "G": "G", "T": "T", "U": "T", "N": "ACGT"}
_IUPAC |= {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC"}
_IUPAC |= {"B": "CGT", "D": "AGT", "H": "ACT", "V": "ACG"}
_LETTERS = "".join(_IUPAC) + "".join(_IUPAC).lower()
_CHANCES = np.zeros((128, 4), np.float32)
for _letter in _LETTERS:
    _bases = _IUPAC[_letter.upper()]
    _CHANCES[ord(_letter)] = [(base in _bases) / len(_bases) for base in "ACGT"]


class Records(NamedTuple):
    names: list[str]
    sequences: list[str]


def check(sequences: Sequence[str], shortest: int, names: Sequence[str] = ()) -> None:
    """Refuses a letter that is not IUPAC's, or a sequence below `shortest`, by its record."""
    for index, sequence in enumerate(sequences):
        name = f"The record {names[index][:60]!r}" if names else f"Sequence {index}"
        if not isinstance(sequence, str):
            raise InputError(f"{name} is {sequence!r:.40}, not a string.")
        if rest := sequence.lstrip(_LETTERS):
            place = len(sequence) - len(rest) + 1
            raise InputError(f"{name} has {rest[0]!r} at base {place}, which is not a DNA letter.")
        if len(sequence) < shortest:
            raise InputError(f"{name} has {len(sequence)} bases, and the filters need {shortest}.")


def one_hot(sequences: Sequence[str], length: int) -> Float[np.ndarray, "n 1 length 4"]:
    """Chances of A, C, G and T: an ambiguous letter is shared out. Zeros follow a short one."""
    text = "".join(sequence.ljust(length) for sequence in sequences).encode("ascii")
    return _CHANCES[np.frombuffer(text, np.uint8)].reshape(len(sequences), 1, length, 4)


def read_fasta(path: str | Path) -> Records:
    """Each record's header, without its `>`, and its letters in upper case."""
    path = Path(path).expanduser()
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over 1 GiB. Split it.")
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not plain UTF-8 text"
        raise InputError(f"Cannot read {path}: {cause}.") from None
    names, parts = [], list[list[str]]()
    for number, line in enumerate(map(str.strip, lines), 1):
        if line.startswith(">"):
            names.append(line[1:].strip())
            parts.append([])
        elif line and not line.startswith(";"):
            if not names:
                raise InputError(f"{path} is not FASTA: line {number} comes before any '>' header.")
            parts[-1] += line.split()
    if not names:
        raise InputError(f"{path} has no records.")
    sequences = ["".join(part) for part in parts]
    check(sequences, 0, names)
    return Records(names, [sequence.upper() for sequence in sequences])
