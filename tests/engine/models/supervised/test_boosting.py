import pytest
import torch

from reverie.engine import train
from reverie.engine.models.base import finish


def test_reweighting_leaves_the_newest_member_at_chance(build):
    model = build("boosting", "blobs", {"model.hidden": [1], "model.steps": 20})
    cases = model.data["train"]
    for _ in range(3):
        finish(model.add_member(cases.map(model.replicate)))
        wrong = model.learner(cases.x[None])[0].argmax(1) != cases.y
        assert float(model.case_weights[wrong].sum()) == pytest.approx(2 / 3)


@pytest.mark.parametrize(("data", "metric", "gain"), [("circles", "accuracy", 0.15), ("wave", "rmse", -0.05)])
def test_a_committee_beats_its_first_member(data, metric, gain):
    settings = {"model.hidden": [1 if metric == "accuracy" else 2], "model.steps": 60}
    one, many = (train("boosting", data, settings=settings, epochs=n).metrics["train"][metric] for n in (1, 20))
    assert (many - one) / gain > 1


def test_one_strong_vote_outweighs_two_weak_ones(build):
    model = build("boosting", "circles", {"model.hidden": []})
    biases = torch.tensor([[1.0, 0], [0, 1], [0, 1]])
    model.members.resize_(3, 6).copy_(torch.cat([torch.zeros(3, 4), biases], 1))
    model.alphas.resize_(3).copy_(torch.tensor([3.0, 1, 1]))
    torch.testing.assert_close(model.predict(torch.zeros(1, 2)).value[0], torch.tensor([3.0, 2]).softmax(0))
