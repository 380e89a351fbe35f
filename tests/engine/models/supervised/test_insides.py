"""The settings and views that the lessons on feed-forward nets rest on."""

import numpy as np
import pytest
import torch

from reverie.engine import InputError, train
from reverie.engine.models.supervised import layer_views


def view_of(model, name):
    return next(each for each in model.views() if each.name == name).build()


@pytest.mark.parametrize(("preset", "source"), [("mlp", "moons"), ("cnn", "shapes-left")])
def test_the_first_weights_are_scaled_or_made_equal(build, preset, source):
    usual, third, equal = (
        build(preset, source, {"model.hidden": [4]} | own).params
        for own in ({}, {"model.init_scale": 0.3}, {"model.init": "equal"})
    )
    torch.testing.assert_close(third.flat, 0.3 * usual.flat)
    for key, weights in equal.values.items():
        assert weights.unique().tolist() == pytest.approx([float(usual[key].abs().mean())])


def test_a_perceptron_starts_from_the_weights_that_it_is_given(build):
    assert build("perceptron", "four-cases", {"model.first_weights": [2, -1]}).w.tolist() == [[2, -1]]
    with pytest.raises(InputError, match="needs 3 values"):
        train("perceptron", "halves", settings={"model.first_weights": [2, -1]})


def test_weight_space_says_when_it_holds_no_solution(build):
    data = np.arange(30.0)[:, None] / 7, np.arange(30) % 2
    model = build("perceptron", data, {"model.first_weights": [1, 0]})
    assert view_of(model, "weight space").field.max() < 1
    assert all("No weights" in view_of(model, name).text for name in ("solutions", "averaging", "distance"))


@pytest.mark.parametrize(
    ("neuron", "f"), [("tanh", np.tanh), ("rectified", lambda z: z.clip(min=0)), ("threshold", lambda z: z > 1e-6)]
)
def test_a_neurons_curve_is_its_equation(build, neuron, f):
    (line,) = layer_views.neuron(build("mlp", "hill", {"model.neuron": neuron})).lines
    np.testing.assert_allclose(line.y, f(line.x), atol=1e-6)


@pytest.mark.parametrize(("normalize", "variances"), [("centre", [0.25, 9]), ("standard", [1, 1]), ("whiten", [1, 1])])
def test_one_net_of_a_comparison_may_rescale_its_inputs(build, normalize, variances):
    model = build("lesson/decorrelate", "two-scales", {"model.entrants": {"own": f"data.normalize={normalize}"}})
    x = model.entrants["own"].transform(model.data["train"]).x
    torch.testing.assert_close(x.T @ x / len(x), torch.tensor(variances).diag().float(), atol=1e-4, rtol=0)


def test_the_mark_on_a_linear_neurons_surface_is_where_learning_ends():
    surface = train("linear", "valley", settings={"train.optimizer": "conjugate-gradient"}).view("surface")
    path, minimum = surface.paths
    assert [path.x[-1], path.y[-1]] == pytest.approx([minimum.x[0], minimum.y[0]], abs=1e-3)
