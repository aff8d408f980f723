"""The examples that a twin sees: `Twin.seen`, forks that skip one, and twins with a `mix`."""

import numpy as np
import pytest
from cases import SMALL, skip_without_kernel
from hypothesis import given, strategies

import dyckinterp as di
from dyckinterp.training.choice import Choice
from dyckinterp.training.first_state import new_record
from dyckinterp.twins.weights import checksum

skip_without_kernel()
pytestmark = pytest.mark.usefixtures("without_workers")
NAME = "L1-H2-wd0-i0-s0-d16"
ONE = {"layers": 1, "d_model": 16, "init_seeds": 0, "weight_decay": 0, "examples": 800, "quiet": True, "report": False}


def trained_on(twin, examples):
    """The checksum after the bare engine has gone through these examples in turn."""
    engine = Choice("native").start([new_record(twin.config.lineage[0], None)], examples)
    engine.advance(np.arange(len(examples)).reshape(1, -1, 8))
    return checksum(engine.states()[0][0])


@pytest.mark.slow
def test_seen_gives_what_a_twin_and_its_forks_were_trained_on(folder):
    parent = di.load_population(folder)[NAME]
    assert parent.seen(403, 411) == SMALL.train[np.random.RandomState([0, 1]).permutation(400)[3:11]]
    (child,) = di.fork(parent, at=200, shuffle_seeds=3, teach="NESTED", shares=0.2, skip=605, quiet=True)
    (grandchild,) = di.fork(child, at=416, shuffle_seeds=4, skip=500, quiet=True)
    for twin in (parent, child, grandchild):
        everything = twin.seen(0, 800)
        assert trained_on(twin, everything) == twin.sha256
        assert twin.seen(197, 421) == everything[197:421] and twin.seen(799) == everything[799]
    assert len(parent.seen(5, 5)) == 0
    for places in ((800,), (-1,), (0, 801), (9, 8)):
        with pytest.raises(ValueError, match="must be a whole number"):
            parent.seen(*places)


def test_a_skipped_example_gives_way_to_the_next_of_its_batch(folder):
    parent = di.load_population(folder)[NAME]
    forks = di.fork(parent, at=400, skip=[403, 415], quiet=True)
    assert forks.names == [f"{NAME}_at400-skip403", f"{NAME}_at400-skip415"]
    for fork, instead in zip(forks, (404, 408), strict=True):
        places = np.arange(800)
        places[fork.skip] = instead
        assert fork.sha256 == trained_on(parent, parent.seen(0, 800)[places]) != parent.sha256
    assert set(di.stats.fate(forks)["varied"]) == {"skip"}
    assert di.fork(forks[1], at=408, quiet=True)[0].sha256 == forks[1].sha256
    regrown = di.run_sweep(twins=forks.names[0], data=SMALL, examples=800, out="regrown", quiet=True, report=False)
    assert regrown[0].sha256 == forks[0].sha256
    for skip, message in ((399, "from 400 to"), (800, "none at 800 to skip")):
        with pytest.raises(ValueError, match=message):
            di.fork(parent, at=400, skip=skip)
    with pytest.raises(ValueError, match="batches of 1 cannot"):
        di.TwinConfig(n_heads=2, batch_size=1).fork(0, skip=3)


def test_a_twin_with_a_mix_is_the_twin_of_that_mixed_data():
    pop = di.run_sweep(**ONE, data=SMALL, mix=[None, "0.5off-by-2"])
    assert pop.names == [NAME, f"{NAME}-mix0.5off.by.2"] and pop.table["mix"].tolist() == ["none", "0.5 off-by-2"]
    (twin,) = pop.where(mix={"off-by-2": 0.5})
    (expected,) = di.run_sweep(**ONE, data=di.mix(SMALL, di.kinds(SMALL)["off-by-2"]), out="by-hand")
    assert twin.sha256 == expected.sha256 == trained_on(twin, twin.seen(0, 800)) != pop[NAME].sha256
    assert di.fork(twin, at=240, quiet=True)[0].sha256 == twin.sha256
    assert twin.name in di.write_report(pop).read_text(encoding="utf-8")


def test_a_tasks_own_kind_comes_before_the_built_in_one_of_its_name():
    rules = {"FIRST": lambda s: s[0] == "a", "LAST": lambda s: s[-1] == "a"}
    kinds = {"short": lambda s: s.startswith("aaa"), "runs": lambda s: "bbbb" in s}
    task = di.Task("ends", "ab", 12, rules, lambda random: random.choice(["a", "b"], random.randint(8, 13)), kinds)
    data = di.make_data(task=task, train_size=100, test_size=20)
    twins = di.run_sweep(**ONE, data=data, mix=["0.5short", "0.5runs"])
    for twin, name in zip(twins, ["runs", "short"], strict=True):
        own = data.train[np.array([kinds[name](string) for string in data.train.strings])]
        assert sorted(twin.seen(0, 100).strings) == sorted(di.mix(data, own).train.strings)


def test_a_name_that_a_stored_kind_shares_with_a_built_in_one_is_refused():
    effects = di.data_effects({"short": ["((((", "))))"]}, **ONE, data=SMALL)
    word = effects["mix"][0].split()[1]
    with pytest.raises(ValueError, match=f"a kind of your own called 'short'. To mix that in, call it {word}"):
        di.run_sweep(**ONE, data=SMALL, mix="0.5short")
    assert len(di.run_sweep(**ONE, data=SMALL, mix={word: 0.5})) == 2


words = strategies.sampled_from(["short", "e5", "e-5", "off-by-2", "at8", "mine-from123456789012", "x-s1-clip1"])


@given(
    strategies.dictionaries(words, strategies.floats(1e-3, 0.3), max_size=3), strategies.sampled_from([None, "a" * 12])
)
def test_a_name_spells_its_mix(shares, start):
    twin = di.TwinConfig(n_heads=2, clip=1, mix=shares, start=start)
    for config in (twin, twin.fork(8, skip=9, nudge=1)):
        assert di.TwinConfig.from_name(config.name) == config


@pytest.mark.parametrize(
    ("mix", "message"),
    [
        ("short", "a share of each kind"),
        ("0.5short+0.6long", "at most 1"),
        ("0.1short+0.1short", "each kind once"),
        ({"short": 0}, "the share of short must be"),
        ({"../x": 0.5}, "a share of each kind"),
        ("0.5shrot", "Did you mean 'short'"),
    ],
)
def test_a_bad_mix_is_refused_before_anything_is_written(tmp_path, mix, message):
    with pytest.raises(ValueError, match=message):
        di.run_sweep(**ONE, data=SMALL, mix=mix)
    assert not any(tmp_path.iterdir())
