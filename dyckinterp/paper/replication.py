"""A run beside the published results."""

import pandas as pd

from dyckinterp.paper.claims import CLAIMS
from dyckinterp.paper.evidence import Evidence, Untested
from dyckinterp.stats.frames import Twins
from dyckinterp.stats.shares import means

AGREES, DIFFERS, UNTESTED = "agrees", "differs", "not tested by this run"
# Mean OOD accuracy and its standard deviation in the authors' released table, 30 twins a cell.
_CELLS = pd.DataFrame(
    [
        (1, 0.0, 0.350, 0.22),
        (1, 0.001, 0.000, 0.00),
        (1, 0.01, 0.000, 0.00),
        (2, 0.0, 0.662, 0.22),
        (2, 0.001, 0.766, 0.16),
        (2, 0.01, 0.873, 0.06),
        (3, 0.0, 0.660, 0.30),
        (3, 0.001, 0.416, 0.32),
        (3, 0.01, 0.317, 0.32),
    ],
    columns=["n_layers", "weight_decay", "published_mean", "published_sd"],
)


def replication(twins: Twins) -> pd.DataFrame:
    """Test the published claims. Each has a row: the `published` figure, `ours`, the `verdict` and its `criterion`.

    Only twins trained at full length by the paper's recipe count, and shares weight families equally, as its grid does.
    A claim is tested only if each family that it is about has 4 such twins, with enough seeds for any interval
    in its criterion. Otherwise it says what it needs. That on LSTMs needs five of the paper's shapes, with
    ID accuracy above 0.99 at 85% of their evaluations.
    """
    evidence, rows = Evidence(twins), []
    for number, claim in enumerate(CLAIMS, 1):
        try:
            evidence.left_out = set()
            ours, agrees = claim.test(evidence)
            if evidence.left_out:
                ours += f"; {len(evidence.left_out)} unconverged left out"
            verdict = AGREES if agrees else DIFFERS
        except Untested as reason:
            ours, verdict = str(reason), UNTESTED
        rows.append((number, claim.text, claim.published, ours, verdict, claim.criterion))
    return pd.DataFrame(rows, columns=["claim", "text", "published", "ours", "verdict", "criterion"])


def published_cells(twins: Twins) -> pd.DataFrame:
    """The paper's mean OOD accuracy in its nine cells of layers and weight decay, beside that of these twins."""
    ours = Evidence(twins).transformers
    if ours.empty:
        columns = ["n_layers", "weight_decay", "n", "n_left_out", "mean", "sd", "low", "high", "note"]
        found = pd.DataFrame(columns=columns, dtype=float).astype({"note": str})
    else:
        found = means(ours, by=["n_layers", "weight_decay"])
    cells = _CELLS.merge(found.astype({"n_layers": int, "weight_decay": float}), how="left")
    return cells.fillna({"n": 0, "n_left_out": 0, "note": "not in this run"}).astype({"n": int, "n_left_out": int})
