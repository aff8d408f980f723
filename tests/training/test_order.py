import numpy as np
from hypothesis import given, strategies

from dyckinterp.training.order import Order


@given(strategies.integers(1, 30), strategies.integers(1, 149))
def test_each_pass_is_a_new_order_however_the_stream_is_cut(seed, cut):
    whole = Order(seed, 50).rows(0, 150)
    assert np.array_equal(np.r_[Order(seed, 50).rows(0, cut), Order(seed, 50).rows(cut, 150)], whole)
    assert np.array_equal(np.sort(whole.reshape(3, 50)), [range(50)] * 3)
    assert len({tuple(one_pass) for one_pass in [*whole.reshape(3, 50), Order(seed + 1, 50).rows(0, 50)]}) == 4
