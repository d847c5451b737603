"""Tables as Markdown, CSV and LaTeX. The first row is the header, and text stays text in each."""

import csv
import io
import math
import re
from collections.abc import Sequence

Table = Sequence[Sequence[str | float | None]]

FORMULA = r"\s*[=+\-@]"  # How a cell starts that a spreadsheet would run.

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"±": r"$\pm$", "<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "*": "{*}"}
_LATEX |= {character: "\\" + character for character in "&%$#_{}"}


def interval(mean: float, ci95: float | None, sign: str = "") -> str:
    """`mean ± ci95`, to the interval's second digit."""
    if not ci95:
        return f"{mean:{sign}.4g}"
    digits = max(0, 1 - math.floor(math.log10(ci95)))
    return f"{mean:{sign}.{digits}f} ± {ci95:.{digits}f}"


def _text(cell: str | float | None) -> str:
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"
    return "" if cell is None else " ".join(str(cell).split())


def escaped(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"([\\|<>`*\[\]]|\b_|_\b)", r"\\\1", text)


def markdown(table: Table) -> str:
    """Padded, so that it also reads well in a terminal."""
    rows = [[escaped(_text(cell)) for cell in row] for row in table]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in rows)


def latex(table: Table) -> str:
    """A `tabular`, which needs the booktabs package."""
    header, *rows = (
        " & ".join(_text(cell).translate(str.maketrans(_LATEX)) for cell in row) + r" \\"
        for row in table
    )
    begin = rf"\begin{{tabular}}{{{'l' * len(table[0])}}}"
    lines = [begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def comma_separated(table: Table) -> str:
    """Numbers keep every digit. An apostrophe keeps a spreadsheet from running a cell of text."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and re.match(FORMULA, cell) else cell for cell in row]
        for row in table
    )
    return buffer.getvalue()
