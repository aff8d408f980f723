import dyckinterp as di
from notebook_claims import edges_of, from_end


def check(nb, shown):
    check_data(nb, shown)
    check_task(nb, shown)


def check_data(nb, shown):
    extra = nb.extra
    assert round(len(extra) / len(nb.mine.train), 2) == 0.01, "What if about 1% of it did?"
    assert len(extra) == 2000 and extra.answers_of("EQUAL-COUNT").all(), "2,000 strings that have equal counts"
    assert not extra.labels.any(), "label them False"
    assert not set(extra.strings) & set(nb.data.ood_test.strings), "leave out any that are in the usual one"

    id_acc, ood_acc = shown["both"]["id_acc"], shown["both"]["ood_acc"]
    assert id_acc.shape == (3, 2) and (id_acc >= 0.99).all(axis=None), "All six twins are right in distribution"
    assert (ood_acc["with extra"] > ood_acc["as usual"]).all(), "raise the OOD accuracy of each twin"
    assert ood_acc["with extra"].between(0.7, 0.75).all(), "to between 0.7 and 0.75"
    (test,) = shown["compare"].itertuples()
    assert test.effect == 1, "so the `effect` is 1"
    assert test.low < 0 < test.high, "its interval still includes 0"

    shares = shown["agreement"]
    assert (shares["FIRST-SYMBOL"] > shares["NESTED"]).all(), "All three twins agree better with FIRST-SYMBOL"
    assert (shares["first three"] > shares["NESTED"]).all(), "and with our rule, than with NESTED"
    roles = [sorted(heads["roles"]) for _, heads in shown["inside"].groupby("name")]
    assert roles == [["counting", "first-symbol"]] * 3, "one FIRST-SYMBOL head and one counting head"


def check_task(nb, shown):
    tally, last_word = nb.rules.values()
    train, ood = nb.reviews.train.strings, nb.reviews.ood_test.strings
    assert all(tally(each) == last_word(each) for each in train), "only reviews on which the two rules agree"
    assert all(tally(each) != last_word(each) for each in ood), "reviews on which they differ"
    assert list(nb.reviews.ood_test.labels) == list(map(tally, ood)), "its labels come from the first rule"
    assert list(nb.readers.table["rule"]) == ["TALLY"] * 2, "Both twins learn the ID task, and both take TALLY"
    assert all(tally(a) != tally(b) for a, b in shown["pairs"]), "That edit changes this rule's answer"
    assert all(last_word(a) == last_word(b) for a, b in shown["pairs"]), "leaves the other rule's answer alone"

    edges = edges_of(shown["circuit"])
    assert {("embed", "L0H0.v"), ("embed", "L0H1.v")} <= edges, "The circuit runs through the values of both heads"
    assert {("L0H0", "L0MLP"), ("L0H1", "L0MLP"), ("L0MLP", "logits")} <= edges, "and then through the MLP"
    assert not any(target.endswith((".q", ".k")) for _, target in edges), "It uses no edge into a query or a key"
    patterns = [from_end(nb.twin.model, ood[0], 0, head)["attention"] for head in (0, 1)]
    assert all(each.max() < 2 * each.min() for each in patterns), "spread their attention almost evenly"

    reopened = di.load_population("runs/reviews", task=nb.task)
    assert reopened.names == nb.readers.names, "The twins are stored in `runs/reviews`"
