from notebook_claims import edges_of, from_end


def check(nb, shown):
    check_twins(nb, shown)
    check_writing(nb, shown)


def check_twins(nb, shown):
    main, first = nb.task.rules["MAIN"], nb.task.rules["FIRST"]
    assert all(main(each) == first(each) for each in nb.data.train.strings), "same output for every training sentence"
    assert shown["rules"]["MAIN"] != shown["rules"]["FIRST"], "as in this OOD sentence"

    answerers = nb.pop.where(objective="answer")
    objectives = sorted(nb.pop.table["objective"])
    assert objectives == ["answer", "answer", "next-token", "next-token"], "Train under both objectives"
    assert (nb.pop.table["id_acc"] >= 0.99).all(), "All four twins end right in distribution"
    assert all(twin.history["id_acc"].iloc[0] >= 0.99 for twin in answerers), "That is quickly learned"
    early = nb.writers.history.query("examples <= 20_000")
    assert early["id_acc"].max() < 0.99, "That takes longer to learn"
    assert max(map(late_range, answerers)) < 0.02, "The OOD accuracy of the `answer` twins hardly moves"
    assert min(map(late_range, nb.writers)) > 0.15, "that of the `next-token` twins wavers"

    shares = nb.shares
    assert (shares["MAIN"] + shares["FIRST"]).min() < 0.9, "its two shares need not add up to 1"
    of_writers, of_answerers = shares["MAIN"][nb.writers.names], shares["MAIN"][answerers.names]
    assert of_writers.min() > of_answerers.max(), "both `next-token` twins agree with MAIN more"


def late_range(twin):
    """How far its OOD accuracy ranges over the second half of its training."""
    late = twin.history.query(f"examples > {twin.examples / 2}")["ood_acc"]
    return late.max() - late.min()


def check_writing(nb, shown):
    main, first = nb.task.rules["MAIN"], nb.task.rules["FIRST"]
    for sentence, text in zip(nb.sentences, nb.written, strict=True):
        written, wanted = text.removeprefix(sentence).split(), main(sentence).split()
        assert written[0] == wanted[0] and written[-1] == "?", "Each of the three questions begins with the right word"
        assert written != wanted, "and then goes wrong"
    assert 0.55 < shown["whole-outputs"]["ID"] < 0.65, "about 60% of the ID outputs without a mistake"
    assert shown["whole-outputs"]["OOD"] < 0.05, "hardly any of the OOD ones"
    assert nb.twin.rule == nb.rule == "MAIN", "its label, MAIN"

    for a, b in shown["pairs"]:
        assert sum(x != y for x, y in zip(a.split(), b.split(), strict=True)) == 1, "differ in one word"
        assert main(a).split()[0] != main(b).split()[0], "changes this rule's answer"
        assert first(a).split()[0] == first(b).split()[0], "leaves the other rule's answer alone"

    circuit, edges = nb.circuit, edges_of(nb.circuit)
    assert len(edges) < 10 and len(circuit.graph.edges) == 110, "Fewer than ten of the 110 edges"
    assert circuit.faithfulness > 0.9, "carry over 90% of the difference"
    onward = {target for source, target in edges if not source.startswith("L1") and not target.startswith("L0")}
    assert onward == {"L1H0.v"}, "All of it passes through the values of one head in the second layer, `L1H0`"
    assert 0.7 < circuit.told_apart < 0.8, "tells about three quarters of the pairs apart"
    attention = from_end(nb.model, nb.sentences[0], 1, 0).groupby("key_token")["attention"].sum()
    assert attention["do"] > 0.95, "it gives nearly all of its attention to `do`"
