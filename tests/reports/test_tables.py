import csv

from kernmeta.reports import tables

TABLE = [["name", "score"], ["=SUM(A1)|<b>_50% & $x$", -1.23456]]


def test_text_stays_text_and_numbers_stay_numbers():
    rows = list(csv.reader(tables.comma_separated(TABLE).splitlines()))
    assert rows[1] == ["'=SUM(A1)|<b>_50% & $x$", "-1.23456"]
    assert r"| =SUM(A1)\|\<b\>\_50% & $x$ | -1.23 |" in tables.markdown(TABLE)
    assert r"=SUM(A1)$|$$<$b$>$\_50\% \& \$x\$ & -1.23 \\" in tables.latex(TABLE)


def test_an_interval_sets_the_digits():
    assert tables.interval(0.123456, 0.00789) == "0.1235 ± 0.0079"
    assert tables.interval(1234.5, 321.0, "+") == "+1234 ± 321"
    assert tables.interval(0.5, None) == "0.5"
