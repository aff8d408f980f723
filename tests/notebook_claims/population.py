def check(nb, shown):
    check_outcomes(nb)
    check_training_and_seeds(nb, shown)
    check_heads(nb, shown)
    assert (nb.claims["verdict"] == "agrees").mean() > 0.5, "The study agrees with most of them"


def check_outcomes(nb):
    table = nb.transformers.table
    counts = nb.study.table["arch"].value_counts().to_dict()
    assert counts == {"transformer": 270, "lstm": 12}, "It has 270 transformers and 12 LSTMs"
    assert table["id_acc"].min() > 0.99, "Every transformer ends with an ID accuracy above 0.99"
    assert table["ood_acc"].min() < 0.01 and table["ood_acc"].max() > 0.99, "run all the way from 0 to 1"

    one, two, three = (table[table["n_layers"] == layers] for layers in (1, 2, 3))
    assert "NESTED" not in set(one["rule"]), "No twin with one layer is NESTED"
    assert (one["rule"] == "EQUAL-COUNT").mean() > 0.5, "most of them are EQUAL-COUNT"
    assert two["ood_acc"].median() > 0.7, "Twins with two layers lean toward NESTED"
    labels = three["rule"].value_counts(normalize=True)
    assert labels[["NESTED", "EQUAL-COUNT", "MIXED"]].min() > 0.2, "twins with three layers vary widely"
    by_heads = table.groupby("n_heads")["ood_acc"].mean()
    assert abs(by_heads[2] - by_heads[4]) < 0.05, "The number of heads makes little difference"
    assert set(one.query("weight_decay > 0")["rule"]) == {"EQUAL-COUNT"}, "it makes every twin EQUAL-COUNT"

    tests = nb.tests.set_index("n_layers")
    assert tests["effect"][1] < -0.8, "With one layer the effect is large and negative"
    assert tests["low"][2] < 0 < tests["high"][2], "with two layers its interval includes 0"
    assert tests["effect"][1] < tests["effect"][3] < tests["high"][3] < 0, "there is a smaller negative effect"
    seeds = table["init_seed"].nunique(), table["shuffle_seed"].nunique()
    assert seeds == (5, 3), "five seeds for the initial weights and three for the data order"
    assert tests["p_independent"][1] < 1e-6 * tests["p_value"][1], "smaller by many orders of magnitude"


def check_training_and_seeds(nb, shown):
    lag = shown["lag"]["median"]
    assert lag["NESTED"].min() > 400_000, "settles on NESTED more than 400,000 examples after"
    assert 20_000 <= lag["EQUAL-COUNT", 1] <= 30_000, "settles on EQUAL-COUNT after about 25,000"
    assert lag["EQUAL-COUNT", 3] > 400_000, "with three layers EQUAL-COUNT comes late too"

    family = shown["family"]
    assert (family.max() - family.min() > 0.3).all(), "No column is close to constant"
    assert (family.max(axis=1) - family.min(axis=1) < 0.2).sum() == 1, "only one row is"
    pooled = nb.components.query("family == 'pooled'").set_index("component")
    assert pooled["share"]["interaction"] > 0.5, "most of the variance belongs to neither seed alone"
    assert pooled["share_low"].isna().all(), "too few seeds to give them intervals"


def check_heads(nb, shown):
    sibling, twin = shown["map"].itertuples()
    assert sibling.heads == [], "The sibling has no FIRST-SYMBOL head to remove"
    assert (twin.ood_before, twin.ood_after, twin.id_after) == (0.546, 0, 1), "The other twin loses its heuristic"

    stored, labels = shown["stored"], nb.undecayed.table["rule"].value_counts()
    assert stored["twins"]["FIRST-SYMBOL"] == labels["FIRST-SYMBOL"] == 9, (
        "All nine FIRST-SYMBOL twins have such a head"
    )
    assert stored["twins"]["MIXED"] == labels["MIXED"] == 9, "So do all nine MIXED twins"
    assert stored["gap"]["MIXED"] < stored["gap"]["FIRST-SYMBOL"], "whose gap is smaller"
    assert stored["twins"]["EQUAL-COUNT"] == 3, "three twins that are labelled EQUAL-COUNT"
    assert stored["ood_acc_after"].max() < 0.03, "takes the median OOD accuracy close to 0"
    assert stored["id_acc_after"].min() == 1, "at no cost in distribution"

    staring = nb.heads.query("first_close > 5 and gap_removed < 0.1")
    assert len(staring) > 2, "ablating them removes almost none of the gap"
    breaking = nb.heads.query("first_close < 2 and gap_removed > 0.5 and id_change_uniform < -0.1")
    assert len(breaking) == 1, "removes over half of the gap, but only by breaking its twin"
