import dyckinterp as di


def check(nb, shown):
    check_siblings(nb, shown)
    check_flips_and_forks(nb)
    check_steering(nb)


def check_siblings(nb, shown):
    assert nb.counter.rule == "EQUAL-COUNT", "We call the EQUAL-COUNT twin the counter"
    assert nb.heuristic.rule == "FIRST-SYMBOL", "The other is the FIRST-SYMBOL twin"
    assert round(nb.counter.settled, 2) == 0.65, "for the counter that is only 65%"
    history = nb.counter.history
    assert (history["rule"] == "FIRST-SYMBOL").mean() > 0.5, "spends most of its training as a FIRST-SYMBOL twin"
    assert round(history["ood_acc"].median(), 2) == 0.55, "at an OOD accuracy near 0.55"

    alike = nb.alike.set_index(["a", "b"])["cka"]
    assert alike["L0H1", "L0H1"] > 0.98, "Head 1, which counts, is almost the same in both twins"
    assert alike["L0H0", "L0H0"] < 0.8, "They differ in head 0"
    hybrid = shown["transplant"]
    assert hybrid.first_symbol == [(0, 0)] and hybrid.counting == [(0, 1)], "enough to make it a FIRST-SYMBOL twin"
    assert di.accuracy(nb.hybrid, nb.study.data.ood_test) == nb.heuristic.ood_acc, "make it a FIRST-SYMBOL twin"
    assert (nb.line["id_acc"] == 1).all(), "Every model that we try along the way is right on all ID strings"
    assert nb.line["ood_acc"].is_monotonic_increasing, "the OOD accuracy moves from one rule to the other"


def check_flips_and_forks(nb):
    caused, flip = nb.caused, nb.flip
    parents, forks = (twin.history.query("examples <= 500_000")["ood_acc"] for twin in (nb.counter, nb.stretch))
    assert list(forks) == list(parents), "it repeats its parent exactly"
    went_up = nb.found["ood_after"] > nb.found["ood_before"]
    assert list(went_up) == [False, True], "The stretch has two flips, one down and one up"
    assert len(caused) == 2, "each is caused by one example"
    assert (caused["ood_without"] - caused["ood_before"]).abs().max() < 0.01, "it stays at `ood_before`"
    assert (caused["ood_control"] - caused["ood_after"]).abs().max() < 0.01, "then the flip happens as usual"
    assert flip.string == "(())", "The cause of the first flip is the short string `(())`"
    assert flip.ood_before > 0.54 and flip.ood_after < 0.01, "turns the twin from FIRST-SYMBOL into a counter"
    assert "(())" in nb.counter.seen(nb.batch_start, nb.batch_start + 8).strings, "eight strings that holds `(())`"
    assert nb.skipped[0].rule == "FIRST-SYMBOL", "The fork is still FIRST-SYMBOL"

    early, late = (list(nb.forks.where(forked_at=at).table["rule"]) for at in (800_000, 960_000))
    assert len(early) == 4 and early.count("FIRST-SYMBOL") == 3, "three end as FIRST-SYMBOL"
    assert "EQUAL-COUNT" not in early, "none as EQUAL-COUNT"
    assert late == [nb.counter.rule] * 4, "The four forks at 960,000 all end as their parent did"


def check_steering(nb):
    kinds = di.kinds(di.make_data(train_size=2000, test_size=60))
    verdicts = [kinds[kind].answers_of(rule) for kind in nb.kinds for rule in nb.study.task.rules]
    assert all(len(each) and not each.any() for each in verdicts), "All three rules say False to both kinds"

    assert list(nb.steered.kinds) == ["closes-first-off-by-2"], "The search picks `closes-first-off-by-2`"
    fresh = nb.steered.table.query("rule == 'FIRST-SYMBOL'").set_index("mix")
    assert fresh["count"][nb.steered.mix] == fresh["n"][nb.steered.mix] == 3, "all three fresh twins take FIRST-SYMBOL"
    assert fresh["count"]["none"] == 1, "without it only one does"
    assert fresh["low"][nb.steered.mix] < 0.5, "Three twins leave a wide interval"
    rules = list(di.load_study("steering").where(n_layers=1, mix=nb.steered.mix).table["rule"])
    assert (rules.count("FIRST-SYMBOL"), len(rules)) == (17, 20), "gives FIRST-SYMBOL to 17 of 20 twins"

    assert nb.effects["mix"].nunique() == 20 and set(nb.effects["n"]) == {8}, "each of 20 kinds, on eight seeds"
    effects = nb.effects.set_index(["mix", "rule"]).sort_index()
    assert effects["mixed"]["0.5 closes-first-off-by-2", "FIRST-SYMBOL"] == 1, "all eight twins are FIRST-SYMBOL"
    assert effects["mixed"]["0.5 two-open-no-dip", "EQUAL-COUNT"] == 1, "all eight are EQUAL-COUNT"
    assert effects["unmixed"]["0.5 two-open-no-dip", "EQUAL-COUNT"] == 5 / 8, "five of the eight are EQUAL-COUNT anyway"
