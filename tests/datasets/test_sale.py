import functools
import hashlib
import http.server
import threading

import numpy as np
import pytest

from kernmeta import InputError
from kernmeta.datasets import read_sales, sale
from tests.helpers import write_sales


def reversed_rows(text):
    header, *rows = text.splitlines()
    return "\n".join([header, *rows[::-1]])


SAVED = {
    "as published": lambda text: text,
    "by Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "with decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "with tabs": lambda text: text.replace(",", "\t"),
    "with a title and blank rows": lambda text: "Sales\n\n" + text + ",,,\n\n",
    "quoted, in capitals": lambda text: (
        '"' + text.upper().replace(",", '","').replace("\n", '"\n"') + '"'
    ),
    "with exponents": lambda text: text.replace(",0.50", ",5.0E-01"),
    "sorted": reversed_rows,
}
DAMAGED = {
    "no line has the column Product_Code": lambda text: "<html>Not found</html>",
    "it has 99 products, not 811": lambda text: "\n".join(text.splitlines()[:100]),
    "line 812 has '' in the column 'Normalized 51'": lambda text: text[:-5],
    "line 3 has 'x": lambda text: text.replace("\nP2,", "\nP2,x"),
    "on line 3, the counts and their normalized values disagree": lambda text: text.replace(
        "\nP2,", "\nP2,9"
    ),
    "line 3 repeats the product 'P1'": lambda text: text.replace("\nP2,", "\nP1,"),
    "it has no column 'W7'": lambda text: text.replace("W7,", "Week7,"),
    "it is larger than": lambda text: text * 40,
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it(tmp_path, how):
    path, counts = write_sales(tmp_path)
    clean = read_sales(tmp_path)
    path.write_bytes(SAVED[how](path.read_text()).encode())
    np.testing.assert_array_equal(read_sales(tmp_path), (counts, clean.normalized))


@pytest.mark.parametrize("words", DAMAGED)
def test_a_damaged_file_is_named_with_the_cause(tmp_path, words):
    path, _ = write_sales(tmp_path)
    path.write_text(DAMAGED[words](path.read_text()))
    with pytest.raises(InputError, match=f"{path.name} is not the Sale file: {words}.*Replace it"):
        read_sales(tmp_path)


def test_an_empty_folder_is_named(tmp_path):
    with pytest.raises(InputError, match=f"{tmp_path}/sales_weekly/.* is missing. Download https"):
        read_sales(tmp_path)


def test_a_download_is_checked_then_cached_and_a_bad_one_is_not_kept(tmp_path, monkeypatch):
    path, counts = write_sales(tmp_path)
    content, cache = path.read_bytes(), tmp_path / "cache"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=path.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{path.name}"
        source = sale.SOURCE._replace(url=url, checksum=hashlib.sha256(content).hexdigest())
        monkeypatch.setattr(sale, "SOURCE", source)
        monkeypatch.setenv("KERNMETA_DATA", str(cache))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        path.write_text("<html>Please log in</html>")
        with pytest.raises(InputError, match=r"wrong checksum.*--data_dir"):
            read_sales()
        assert not [file for file in cache.rglob("*") if file.is_file()]
        path.write_bytes(content)
        np.testing.assert_array_equal(read_sales().counts, counts)
        path.unlink()
        np.testing.assert_array_equal(read_sales().counts, counts)
        server.shutdown()
