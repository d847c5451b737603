"""What `kernmeta evaluate` says: a table, a verdict and a plot."""

from matplotlib.figure import Figure

from kernmeta.models.assessment import OURS, RIVALS, Assessment
from kernmeta.reports import plots, tables


def _words(found: Assessment, level: float) -> tuple[str, str]:
    if found.classify:
        return "log loss", "accuracy"
    return "root mean squared error", f"coverage of {100 * level:g}% intervals"


def text(found: Assessment, level: float, time: str) -> str:
    """Markdown, which also reads well in a terminal."""
    error, hits = _words(found, level)
    rows: list[list] = [["shots", "groups", OURS, *RIVALS, hits]]
    for shots, groups, *errors, share in found.summary().itertuples():
        rows.append([shots, groups, *(f"{value:.4g}" for value in errors), f"{share:.1%}"])
    order = (
        f"Each group's first rows by {tables.escaped(time)} predict its later ones."
        if time
        else "Each group's rows were shuffled. If they follow one another in time, that flatters "
        "every model: give --time."
    )
    verdict = "kernmeta is clearly better than each of the simple models."
    if simple := found.as_good():
        names = " and the ".join(simple)
        verdict = f"A simple model is as good here: kernmeta does not clearly beat the {names}."
    return f"The {error} on held-out groups. {order}\n\n{tables.markdown(rows)}\n{verdict}\n"


def figure(found: Assessment, level: float) -> Figure:
    """Each model's error, and our hits, against the shots."""
    summary, (error, hits) = found.summary(), _words(found, level)
    drawn, (left, right) = plots.panels(2)
    for index, name in enumerate((OURS, *RIVALS)):
        left.plot(summary[name], marker="o", label=name, **plots.style(index))
    left.set(xlabel="labelled rows in a new group", ylabel=error)
    plots.legend(left)
    right.plot(summary["hits"], marker="o")
    if not found.classify:
        right.axhline(level, color="0.6", linestyle="--")
    right.set(xlabel="labelled rows in a new group", ylabel=hits, ylim=(0, 1.02))
    return drawn
