from notebook_claims import from_end


def check(nb, shown):
    assert shown["load"] == (1, 0.546), "right on every ID string, and its OOD accuracy is 0.546"
    p_true = shown["by-first-bracket"]
    assert p_true["min"]["("] > 0.5, "It accepts every OOD string that begins with `(`"
    assert p_true["max"][")"] < 0.5, "rejects every one that begins with `)`"

    head_0, head_1 = (from_end(nb.model, nb.string, 0, head)["attention"] for head in (0, 1))
    assert nb.string[0] == ")" and head_0.iloc[1] > 0.5, "head 0 gives most of its attention to the leading `)`"
    assert head_1.max() < 1.2 * head_1.min(), "Head 1 spreads its attention evenly"
    to_first = shown["mean-attention"]
    assert to_first["head 0"][")"] > 0.5, "Head 0 gives over half of its attention to a leading `)`"
    assert to_first["head 0"]["("] < 0.1, "little to a leading `(`"
    assert abs(to_first["head 1"][")"] - to_first["head 1"]["("]) < 0.005, "Head 1 treats the two alike"

    assert shown["hook"] == (1, 0), "still right on every ID string, and its OOD accuracy has fallen to 0"
    assert shown["ablate"] == shown["hook"], "`di.ablate` gives the same result without a hook"
    assert (nb.effects["ood_intact"] == 0.546).all(), "leaves `model` as it was"
    assert (nb.effects["id_change_mean"] < -0.1).all(), "mean ablation of either head costs ID accuracy"
    assert nb.found.first_symbol == [(0, 0)], "head 0 carries FIRST-SYMBOL"
    assert nb.found.counting == [(0, 1)], "head 1 counts"
    assert (nb.found.table["id_acc_alone"] < 0.99).all(), "neither head then passes alone"

    first_symbol, count = nb.first_symbol["restored"], shown["patch-count"]["restored"]
    assert first_symbol[0] > 0.95, "head 0 restores nearly all of the difference"
    assert abs(first_symbol[1]) < 0.05, "and head 1 none"
    assert abs(count[0]) < 0.05 and count[1] > 0.95, "it is the other way round"
    assert shown["constants"]["mean"] < 0.7, "the twin rejects many of them"
    assert shown["constants"]["zero"] == 1, "it accepts them all"
