import pytest

from reverie.engine import train, views


@pytest.mark.parametrize(
    "preset", ["perceptron", "linear", "bayes-mcmc", "autoregressive", "kmeans", "kde", "hopfield", "boltzmann"]
)
def test_every_axis_and_colour_has_a_name(preset):
    run = train(preset, epochs=1, threads=1)
    for info in run.catalogue:
        view = run.view(info.name)
        if isinstance(view, views.Curve | views.Scatter | views.Matrix):
            assert view.x_label and view.y_label, info.name
        if isinstance(view, views.Bars | views.Matrix):
            assert view.value_label, info.name
        if isinstance(view, views.Scatter) and view.field is not None and view.field.ndim == 2:
            assert view.field_label, info.name
