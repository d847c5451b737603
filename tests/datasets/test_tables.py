"""Files as people save them give the clean file's values, or a message that names the cause."""

import datetime

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

from kernmeta import InputError
from kernmeta.datasets import cells, tables
from kernmeta.datasets.tables import read_table

CLEAN = "shop,day,sales\n007,2024-03-01,1.5\n7,2024-03-13,1200\nNA,2024-04-02,\n"
DAYS = "2024-03-01", "2024-03-13", "2024-04-02"


def respelled(*days):
    return CLEAN.replace(DAYS[0], days[0]).replace(DAYS[1], days[1]).replace(DAYS[2], days[2])


def values(path, **options):
    table = read_table(path, ["shop", "sales"], **options)
    day, sales = (cells.typed(table.column(name), style=table.style) for name in ("day", "sales"))
    shops = table.column("shop").map(cells.text).tolist()
    return shops, day.dt.strftime("%Y-%m-%d").tolist(), sales.fillna(-1).tolist()


EXPECTED = ["007", "7", "NA"], list(DAYS), [1.5, 1200, -1]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace("1.5", "1,5").replace("1200", "1.200"),
        CLEAN.replace(",", "\t").replace("1200", "1,200"),
        CLEAN.replace(",", ", ").replace("1200", '"$1,200.00"').replace("1.5", "150%"),
        "Sales, by shop\nsales\n\n" + CLEAN.replace("\n7", "\n\n,,\n7") + "\n\n",
        CLEAN.replace("\n", ",\n").replace("02,,", "02,n/a,"),
        CLEAN.replace("02,\n", "02"),
        " SALES ,Shop,Day\n1.5,007,2024-03-01\n1200,7 ,2024-03-13\n,NA,2024-04-02\n",
        respelled("01/03/2024", "13/03/2024", "02/04/2024"),
        respelled("3/1/24", "3/13/24", "4/2/24"),
        respelled("01.03.2024", "13.03.2024", "2.4.2024"),
        respelled("1 March 2024", '"Mar 13, 2024"', "02-Apr-24"),
        CLEAN.replace("1200", "\uff11\uff12\uff10\uff10").replace("-13", "-\u0661\u0663"),
        respelled("2024/03/01", "2024-03-13T00:00:00Z", "2024-04-02 00:00"),
    ],
)
def test_a_variant_reads_as_the_clean_file(text, tmp_path):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert values(tmp_path / "t.csv") == EXPECTED


@pytest.mark.parametrize(
    ("text", "message", "option"),
    [
        (respelled("01/03/2024", "03/03/2024", "02/04/2024"), "Row 2 .* --dates=dmy", "dates"),
        ("shop;day;sales\n7;2024-03-01;1.200\n", "Row 2 has '1.200' .* --decimal", "decimal"),
        (respelled("13/03/2024", "03/13/2024", "02/04/2024"), "Row 3 .* holds dates", ""),
        (CLEAN + "7,2024-03-01,2\n" * 9 + "7,2024-03-01,lots", "Row 14 has 'lots' .* 'sales'", ""),
        (CLEAN.replace("1.5", "1,5"), "Row 2 of .* more cells than the header", ""),
        (CLEAN.replace("sales", "sold"), "no column 'sales'. Its columns are: shop, day, sold", ""),
        (CLEAN.replace("day", "sales"), "2 columns named 'sales'", ""),
        (CLEAN.replace("NA", "Zürich").encode("cp1252"), "not UTF-8", ""),
        (CLEAN.replace("NA", '"NA'), "Cannot read .* EOF inside string", ""),
        ("shop,day,sales\n", "no rows", ""),
        ("", "empty", ""),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(text, message, option, tmp_path):
    (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(InputError, match=message):
        values(tmp_path / "t.csv")
    if option:
        _, days, sales = values(tmp_path / "t.csv", **{option: "dmy" if option == "dates" else ","})
        assert days[0] == DAYS[0] and 1200 in sales


def test_excel_and_parquet_read_as_the_clean_file(tmp_path):
    days = list(map(datetime.date.fromisoformat, DAYS))
    with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"default_date_format": "d/m/yy"}) as book:
        book.add_worksheet("notes").write(0, 0, "shop")
        sheet = book.add_worksheet()
        sheet.write(0, 0, "A title")
        columns = ["shop", "007", 7, "NA"], ["day", *days], ["sales", 1.5, 1200]
        for place, column in enumerate(columns, 1):
            sheet.write_column(2, place, column)
    frame = pd.DataFrame({"shop": EXPECTED[0], "day": days, "sales": [1.5, 1200, np.nan]})
    frame.set_index("shop").to_parquet(tmp_path / "t.parquet")
    assert values(tmp_path / "t.xlsx") == values(tmp_path / "t.parquet") == EXPECTED
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-40])
        with pytest.raises(InputError, match="Cannot read"):
            values(path)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS"])
def test_a_file_past_a_limit_is_refused(limit, tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text(CLEAN)
    monkeypatch.setattr(tables, limit, 2)
    with pytest.raises(InputError, match=f"{limit[4:].lower()}, and the limit is 2"):
        values(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        ("0 1 2 3+", "category"),
        ("01234 10115 80331", "category"),
        ("March May june", "category"),
        ("0 0.5 -1e3 NA", "number"),
        ("2024-01 2024-02", "date"),
    ],
)
def test_kinds(words, kind):
    assert cells.kind(pd.Series(words.split())) == kind


def test_an_accent_matches_however_it_is_stored():
    assert cells.lookup(pd.Series(["Zu\u0308rich", "Zurich"]), ["Z\u00fcrich"]).tolist() == [0, -1]


def test_periods_are_ordered_by_their_numbers():
    assert cells.ranks(pd.Series(["2024-W9", "2023-W52", "2024-W10"])).tolist() == [2, 1, 3]
    with pytest.raises(InputError, match="Q1 2024"):
        cells.ranks(pd.Series(["Q1 2024", "Q4 2023"]))
