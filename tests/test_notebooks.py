"""Runs each notebook's cells in order, with its settings shortened and with no download."""

import importlib.metadata
import importlib.util
import json
import subprocess

import numpy as np
import pytest
from sklearn.datasets import load_digits

from kernmeta import datasets
from tests.helpers import ROOT, TINY

# The names that are replaced as soon as a cell has set them.
SHORT = {
    "sine": {"FLAGS": ["--shots=2", *TINY]},
    "images": {"WAYS": 2, "STEPS": 20, "EPISODES": 50, "WIDTHS": (4,)},
    "table": {"OPTIONS": {"steps": 90}},
}


def cells(name):
    notebook = json.loads((ROOT / f"notebooks/{name}.ipynb").read_text(encoding="utf-8"))
    code = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert not any(cell["outputs"] or cell["execution_count"] for cell in code)
    return ["".join(cell["source"]) for cell in code]


def digits():
    found = load_digits()
    pixels = np.uint8(found.images[..., None] * 15)
    parts = (found.target % 3 == part for part in range(3))
    return datasets.Splits(
        *(datasets.Images(pixels[p], found.target[p].astype(str)) for p in parts)
    )


@pytest.mark.parametrize("name", SHORT)
def test_a_notebook_runs_without_installing(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr(datasets, "read_omniglot", digits)
    scope = {}
    for cell in cells(name):
        exec(cell, scope)
        scope |= {key: value for key, value in SHORT[name].items() if key in scope}
    words = {"sine": "minus MetaOptNet-RR: mse", "images": "accuracy 0.", "table": "intervals hold"}
    assert words[name] in capsys.readouterr().out


@pytest.mark.parametrize("name", SHORT)
def test_the_first_cell_installs_from_its_source_and_keeps_jax(name, monkeypatch):
    commands = []
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(subprocess, "run", lambda command, check: commands.append(command))
    with pytest.raises(AssertionError, match="Set SOURCE"):
        exec(cells(name)[0], {})
    exec(cells(name)[0].replace('SOURCE = ""', 'SOURCE = "my.whl"'), {})
    ((*_, wanted, jax, jaxlib),) = commands
    assert wanted.startswith("my.whl")
    assert [jax, jaxlib] == [f"{n}=={importlib.metadata.version(n)}" for n in ("jax", "jaxlib")]
