from notebook_claims import edges_of


def check(nb, shown):
    check_circuit(nb, shown)
    check_program(nb, shown)
    check_votes(nb, shown)


def check_circuit(nb, shown):
    circuit, edges = nb.circuit, edges_of(nb.circuit)
    assert nb.program.label == "NESTED", "its label is NESTED"
    assert (len(edges), len(circuit.graph.edges)) == (10, 110), "Ten of the twin's 110 edges"
    assert circuit.faithfulness > 0.9, "carry over 90% of the difference"
    readers = [source for source, target in edges if target == "L0MLP" and ("embed", f"{source}.v") in edges]
    assert len(readers) == 3, "Three heads of layer 0 read the brackets through their values"
    assert {("L0MLP", "L1H2.v"), ("L1H2", "logits")} <= edges, "then takes the MLP's result to END"
    assert 0.28 < circuit.told_apart < 0.4, "tells apart only about a third of the pairs"

    restored = nb.edges.set_index(["source", "target"])["restored"]
    assert restored.max() == restored["L0MLP", "L1H2.v"] > 0.95, "restores the most, and nearly all of the difference"
    assert restored["L0MLP", "L1H2.k"] > 0.5, "The edge into that head's keys restores a good deal too"
    assert ("L0MLP", "L1H2.k") not in edges, "the circuit does not need it"
    assert 0 < max(shown["paths"].values()) < 1 / 3, "None of the three heads of layer 0 carries even a third"
    swap = shown["interchange"]
    assert swap.rank == 1 and swap.accuracy > 0.95, "A single direction of the 64 does so for nearly all of the pairs"
    assert swap.random < 0.1, "a random direction for almost none"

    errors = nb.checked.table.set_index("length")
    assert nb.checked.counterexamples[:3] == ["()", "(())", "()()"], "It rejects the three shortest nested strings"
    accepted = errors["wrongly_accepted"]
    assert accepted.loc[:9].sum() == 0 < accepted[10], "From 10 brackets on"
    assert accepted.loc[10:14].sum() > 200, "accepts hundreds of strings that are not nested"
    assert accepted[15] > 0, "At 15 brackets it even accepts strings of odd length"
    assert all(len(string) % 2 == 0 for string in nb.data.train.strings), "which the training data never has"


def check_program(nb, shown):
    program = nb.program
    assert program("(((())))") and not program("(((()))("), "The program demands a final depth of 0"
    assert "* (token == ')' and depth < 0)" in program.source, "each `)` below depth 0 counts against the string"
    ood = program.table.set_index("strings").loc["OOD"]
    assert ood["agreement"] > ood["rule_agreement"], "it agrees with the twin better than NESTED does"

    assert program.scrub.agreement > 0.95, "the twin keeps over 95% of its answers"
    assert set(program.variables) == {"token", "position", "depth"}, "only the token, the position and the depth"
    assert shown["scrub"].agreement < 0.5, "The twin now keeps fewer than half of its answers"
    assert shown["scrub"].agreement <= shown["scrub"].control, "no better than the `control`"

    table = shown["verify-program"].table
    assert 0 < table["wrong"].sum() < 0.01 * table["strings"].sum(), "They differ on fewer than 1% of the strings"
    assert shown["verify-program"].counterexamples[0] == "()", "the shortest of those is `()`"
    assert nb.before[0] < 0.5 < nb.after[0], "With END hidden, the twin accepts `()`"


def check_votes(nb, shown):
    values, attention = (table.set_index(["token", "depth"]).sort_index() for table in (nb.values, nb.attention))
    steps = values["activation"][")"].loc[-4:4].diff().abs().dropna()
    assert steps[0] > 5 * steps.drop(0).max(), "the value changes in one step between depth 0 and depth -1"
    assert values["effect"][")", -1] < -0.3, "a `)` at depth -1 lowers the logit of True"
    assert values["effect"]["END", 0] < -0.1, "END also votes against when the depth is 0"
    assert 1 < attention["activation"][")", -1] < 2, "less than twice as much as uniform attention would"

    accepted = shown["votes"]
    assert accepted[1].min() > 0.95, "The twin nearly always forgives one vote against"
    assert accepted[5].max() < 0.01, "it hardly ever forgives five"
    assert (accepted.loc[True] > accepted.loc[False])[[2, 3, 4]].all(), "it is more forgiving in long strings"
    two_votes = "))(("
    assert nb.program(two_votes + "()" * 13) and not nb.program(two_votes + "()" * 3), "as the program is"

    endings = shown["endings"]
    assert nb.program("()" * 12 + ")"), "The program also lets a long string end at depth -1"
    expected = [float(length >= 14) for length in endings.index]
    assert list(endings[")"]) == expected, "It accepts one extra `)` after a nested string of 14 brackets or more"
    assert not nb.program("()" * 7 + ")"), "a little sooner than the program does"
    assert endings[["))", "(", "(("]].to_numpy().max() == 0, "It rejects the other three endings"
