from reverie.engine import train
from reverie.engine.interactive.pair import RunPair


def test_two_runs_show_the_same_views_first_and_are_tested_only_on_the_same_rows():
    first, same, other = (
        train(preset, data, epochs=1, threads=1)
        for preset, data in (("softmax", "moons"), ("perceptron", "moons"), ("softmax", "xor"))
    )
    pair = RunPair(first.path, same.path)
    (left, _), (right, _) = pair.pictures(0)
    assert left.name == right.name != "none"
    a, b = (run.summary.metrics["test"]["accuracy"] for run in (first, same))
    assert f"A {a:.4g}, B {b:.4g}. Only A is wrong on" in pair.verdict()
    assert RunPair(first.path, other.path).verdict().startswith("No test was made")
