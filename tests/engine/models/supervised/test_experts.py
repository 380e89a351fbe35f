import numpy as np

from reverie.engine import train


def test_linear_experts_each_take_one_straight_piece():
    run = train("mixture-of-experts", "zigzag", settings={"model.experts": 3})
    x = np.array([[-2.5], [-1.5], [-0.5], [0.5], [1.5], [2.5]])
    owners = run.encode(x).argmax(1).reshape(3, 2)
    assert (owners[:, 0] == owners[:, 1]).all() and len(set(owners[:, 0])) == 3
    np.testing.assert_allclose(run.predict(x), [0.5, 1.5, 1, -1, 0.75, 1.25], atol=0.15)
