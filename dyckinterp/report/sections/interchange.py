"""Where LSTMs keep their count."""

from dyckinterp import checks
from dyckinterp.plot.style import GREY, SERIES
from dyckinterp.report.blocks import Figure, Folded, Section
from dyckinterp.report.pictures import Strip, strips
from dyckinterp.report.run import Run
from dyckinterp.report.tables import column, columns, names, table
from dyckinterp.report.wording import count_of, out_of, prose
from dyckinterp.stats import analyses

SHARES = {"accuracy": "learned directions", "random": "as many random ones", "full": "the whole state"}


def section(run: Run) -> Section | None:
    if (swaps := run.analysis_of_all("interchange", run.good)) is None:
        return None
    result = Section("interchange", "Cells", "Where does an LSTM keep its count?", tables={"interchange": swaps})
    by_rank = dict(list(analyses.first_layer_swaps(run.good, swaps).groupby("rank")))
    if by_rank:
        fewest = min(by_rank)
        twins, directions = out_of(by_rank[fewest]["carries"]), checks.count(fewest, "direction")
        result.find(f"In {twins} LSTMs, the count is carried by {directions} in the first layer's cells.")
    caption = prose(
        "A *swap* copies a few directions of the cell state from one string into a string with another count. It "
        "works if the twin then gives the first string's answer. Directions *carry the count* if {:.0%} of swaps work.",
        analyses.GOOD_SWAP,
    )
    rows = [
        Strip(f"{checks.count(rank, 'direction')}, {how}", tried.set_index("name")[name], colour)
        for rank, tried in by_rank.items()
        for name, how, colour in (("accuracy", "learned", SERIES[0]), ("random", "random", GREY))
    ]
    figure = strips("Swapping the count in the first layer's cells", "Swaps that work", rows)
    counts = [count_of(tried, tried["carries"]) for tried in by_rank.values()]
    every = table(
        "interchange",
        names(swaps),
        column("cells", swaps["at"], style="code"),
        *columns(swaps, {"rank": "directions swapped"} | SHARES),
    )
    result.add(
        Figure("interchange", figure, caption),
        table("swaps", column("directions swapped", by_rank), column("LSTMs in which they carry the count", counts)),
        Folded("The share of swaps that work, in each LSTM and layer", every),
    )
    return result
