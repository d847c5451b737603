import json
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.helpers import assert_close, python
from tests.training import on_devices


def result(devices, *arguments):
    environment = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    done = python(on_devices.__file__, *arguments, **environment)
    assert done.returncode == 0, done.stderr
    return json.loads(next(line for line in done.stdout.splitlines() if line.startswith("{")))


def host_is_loopback():
    """Gloo binds the address of the host's name. `/etc/hosts` tells it without a lookup."""
    hosts = Path("/etc/hosts")
    entries = [line.split() for line in hosts.read_text().splitlines()] if hosts.exists() else []
    addresses = [entry[0] for entry in entries if socket.gethostname() in entry[1:]]
    return addresses and all(address.startswith("127.") for address in addresses)


def test_four_devices_and_two_processes_give_one_devices_update_and_statistics(tmp_path):
    expected = on_devices.result(tmp_path / "one")
    assert_close(result(4, tmp_path / "four"), expected, 1e-5)
    shutil.copytree(tmp_path / "four", tmp_path / "moved")
    assert_close(
        on_devices.result(tmp_path / "moved", 3), on_devices.result(tmp_path / "one", 3), 1e-5
    )
    if not host_is_loopback():
        pytest.skip("Four devices pass. Two processes need the host's name to be loopback.")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with ThreadPoolExecutor() as pool:
        for found in pool.map(lambda rank: result(2, tmp_path / "two", port, rank), (0, 1)):
            assert_close(found, expected, 1e-5)
