import numpy as np

import dyckinterp as di
from notebook_claims import from_end


def check(nb, shown):
    check_heads(nb, shown)
    check_lstm(nb, shown)


def check_heads(nb, shown):
    assert list(shown["load"]["head_type"]) == ["violation", "sign-matching"], "two twins that have one type each"
    first, second = (from_end(model, nb.string, 1, 2)[1:-1] for model in (nb.violation, nb.sign_matching))
    assert first.query("depth < 0")["attention"].sum() > 0.5, "gives most of its attention to those dips"
    dips, others = second.query("depth < 0")["attention"], second.query("depth >= 0")["attention"]
    assert 0.7 < dips.mean() / others.mean() < 0.95, "gives the dips a little less attention than the other brackets"

    violation, sign_matching = shown["flatten"].itertuples()
    assert violation.ood_after < violation.ood_before - 0.1, "the first twin gets worse out of distribution"
    assert 0.9 < violation.id_after < 0.99, "it loses some ID accuracy too"
    assert sign_matching.ood_after > sign_matching.ood_before + 0.05, "The second twin gets *better*"

    types = shown["types"]
    assert types["ood_change"]["violation"] < -0.05, "lowers the OOD accuracy of twins with a violation head"
    assert types["ood_change"]["sign-matching"] > 0.05, "raises that of twins with a sign-matching head"
    assert types["id_change"].abs().max() < 0.03, "The changes in ID accuracy are small in every group"


def check_lstm(nb, shown):
    assert nb.twin.rule == "NESTED", "This LSTM is labelled NESTED"
    assert shown["lstm"] == (1, 42, 128), "the axes string, position and unit"
    depth = np.cumsum([1 if bracket == "(" else -1 for bracket in nb.string])
    cells = di.cache(nb.lstm, nb.string, "cell")["blocks.0.hook_cell"][0, 1 : len(depth) + 1].numpy()
    correlations = [np.corrcoef(depth, cells[:, unit])[0, 1] for _, unit in nb.counters[:4]]
    assert max(correlations) > 0.5, "Some rise and fall with the depth"
    assert min(correlations) < -0.5, "others with its mirror image"

    stored, ours = nb.units.iloc[0], shown["ablate-units"]
    assert (nb.units["id_change_mean"] == 0).all(), "`id_change_mean` is 0 for each"
    assert len(nb.units) == 36, "It takes 36 cells together"
    assert round(stored["id_acc_without"], 2) == 0.61, "to bring the ID accuracy down to 0.61"
    assert stored["id_acc_control"] > 0.999, "ablating as many other cells does no harm"
    assert ours[10] > 0.9, "still right on over 90% of the strings"
    assert ours[36] < 0.65, "without all 36 it is not far above chance"
