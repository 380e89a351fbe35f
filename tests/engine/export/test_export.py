import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

from reverie.engine import InputError, ReverieWarning, ensemble, train
from reverie.tui.commands import main

RNG = np.random.default_rng(0)
X = (RNG.normal(size=(150, 4)) * [1, 10, 0.1, 3] + [0, 1e4, 5, 0]).astype(np.float32)
CLASSES = np.array(["a", "b", "c"])[(X[:, 0] > 0).astype(int) + (X[:, 3] > 0)]
VALUES = 300 + 20 * X[:, 0] + X[:, 3]
PICTURES = RNG.integers(0, 256, (150, 3, 8, 8)).astype(np.uint8)
BITS = RNG.choice([-1, 1], (150, 9))
STATES = RNG.integers(0, 3, (150, 5))
SMALL = {"model.hidden": [6, 4]}


def table():
    frame = pd.DataFrame(X.astype(float), columns=[*"pqrs"]).assign(grade=STATES[:, 0], pair=BITS[:, 0], y=VALUES)
    frame.loc[::7, ["p", "grade", "pair"]] = np.nan
    frame.loc[::9, "r"] = -999
    return frame


TABLE = {"data.missing": ["r:-999"], "data.roles": {"grade": "category", "pair": "category"}, "data.target": "y"}


def answers(run, rows):
    if not run.models[0].coding.outputs:
        return run.encode(rows)
    columns = run.predict_columns(rows)
    return np.column_stack([column for name, column in columns.items() if name[:2] == "p_"] or [columns["prediction"]])


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-4)


def through_onnx(path, rows):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {"input": np.asarray(rows, np.float32)})[0]


@pytest.mark.parametrize(
    ("preset", "x", "y", "settings"),
    [
        ("mlp", X, CLASSES, SMALL | {"data.normalize": "whiten"}),
        ("linear", X, VALUES, {}),
        ("logistic", X, CLASSES == "a", {}),
        ("perceptron", X, CLASSES, {}),
        ("cnn", PICTURES, CLASSES, {}),
        ("mixture-of-experts", X, VALUES, {}),
        ("boosting", X, CLASSES, {}),
        ("boosting", X, VALUES, {}),
        ("bayes-mcmc", X, VALUES, {}),
        ("dbn", X, CLASSES, SMALL),
        ("dbm", BITS, CLASSES, SMALL),
        ("rbm", BITS, None, {}),
        ("rbm", STATES, None, {}),
        ("rbm", PICTURES[:, 0], None, {"model.hidden": 4}),
        ("pca", X, None, {}),
        ("autoencoder", X, None, {}),
        ("deep-autoencoder", X, None, SMALL),
        ("wake-sleep", BITS, None, SMALL),
    ],
)
def test_the_module_gives_the_runs_answers(preset, x, y, settings):
    run = train(preset, (x, y), settings=settings, epochs=2)
    expected = answers(run, x)
    close(run.to_torch()(torch.from_numpy(run.preprocess(x))).detach(), expected)
    close(run.to_torch(raw=True)(torch.from_numpy(x).float()).detach(), expected)


def test_the_module_needs_no_reverie_and_can_be_trained_on(tmp_path):
    run = train("mlp", (X, CLASSES), settings=SMALL, epochs=3)
    before = answers(run, X)
    module = run.to_torch(raw=True)
    many = np.tile(X, (200, 1))
    torch.save((module, torch.from_numpy(many)), "module.pt")
    script = (
        "import sys, torch; sys.modules['reverie'] = None; module, x = torch.load('module.pt', weights_only=False); "
        "torch.save(module(x).detach(), 'answers.pt')"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    close(torch.load("answers.pt"), answers(run, many))

    assert [tuple(weight.shape) for weight in module.parameters()] == [(6, 4), (6,), (4, 6), (4,), (3, 4), (3,)]
    module(torch.from_numpy(X))[:, 0].sum().backward()
    torch.optim.SGD(module.parameters(), 1).step()
    assert not np.allclose(module(torch.from_numpy(X)).detach(), before, atol=0.01)
    np.testing.assert_array_equal(answers(run, X), before)
    close(run.to_torch("encode", raw=True)(torch.from_numpy(X)).detach(), run.encode(X))


def test_a_subclass_is_exported_with_its_own_equations(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from reverie.engine.models.supervised.mlp import MLP\n"
        "class Squashed(MLP):\n"
        "    def forward(self, x, training=False):\n"
        "        return super().forward(x.tanh(), training=training)\n"
    )
    run = train("mlp", (X, CLASSES), settings=SMALL | {"model.class": "mine.py:Squashed"}, epochs=3)
    close(run.to_torch(raw=True)(torch.from_numpy(X)).detach(), answers(run, X))


def test_onnx_takes_a_tables_raw_numbers(monkeypatch):
    frame = table()
    run = train("mlp", frame, settings=TABLE, epochs=3, out="run")
    monkeypatch.setattr(sys, "argv", ["reverie", "export", "run", "--out", "model.onnx"])
    with pytest.raises(SystemExit, match="0"):
        main()
    frame.loc[1, "grade"] = 7
    metadata = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    rows = frame[json.loads(metadata["columns"])]
    close(through_onnx("model.onnx", rows), answers(run, frame))
    close(through_onnx("model.onnx", rows[:1]), answers(run, frame[:1]))


def test_onnx_averages_an_ensemble():
    runs = [train("mlp", (X, CLASSES), settings=SMALL | {"data.bag": bag}, epochs=3) for bag in (1, 2)]
    both = ensemble(runs)
    both.to_onnx("model.onnx")
    close(through_onnx("model.onnx", X), answers(both, X))
    with pytest.raises(InputError, match="encode their data differently"):
        both.to_torch()


def test_an_encoding_of_labels_is_written_beside_the_graph(tmp_path):
    frame = pd.DataFrame({"size": X[:, 1].astype(float), "kind": CLASSES, "y": np.where(X[:, 0] > 0, "up", "down")})
    run = train("softmax", frame, target="y", epochs=3)
    run.export("model.onnx")
    described = json.loads((tmp_path / "model.encoding.json").read_text())
    size, kind = described["columns"]
    x = np.column_stack([(frame["size"] - size["offset"][0]) / size["scale"][0], CLASSES[:, None] == kind["levels"]])
    close(through_onnx("model.onnx", x), answers(run, frame))
    assert described["classes"] == ["down", "up"]


def test_a_next_word_net_takes_the_numbers_of_words(tmp_path):
    lines = [" ".join(line) for line in np.random.default_rng(0).choice(["ant", "bee", "cat", "dog"], (40, 4))]
    (tmp_path / "text.txt").write_text("\n".join(lines))
    run = train("word-embeddings", "text.txt", epochs=3)
    run.to_onnx("model.onnx")
    described = json.loads((tmp_path / "model.encoding.json").read_text())
    words = np.array([[described["vocabulary"].index(word) for word in line.split()] for line in lines])
    context, following = words[:, : described["context"]], words[:, -1]
    found = onnxruntime.InferenceSession("model.onnx").run(None, {"input": context})[0]
    close(np.log(found[np.arange(len(lines)), following]), run.score("text.txt"))
    close(run.to_torch()(torch.from_numpy(run.preprocess("text.txt"))).detach(), found)


def test_a_column_that_float32_blurs_is_named():
    frame = pd.DataFrame({"clock": 1.7e9 + 300 * X[:, 0].astype(float), "size": X[:, 1], "y": VALUES})
    with pytest.warns(ReverieWarning, match="too coarse for clock,"):
        train("linear", frame, target="y").to_torch(raw=True)
    exact = train("linear", frame, target="y", settings={"train.dtype": "float64"})
    close(exact.to_torch(raw=True)(torch.tensor(frame[["clock", "size"]].to_numpy())).detach(), answers(exact, frame))


def test_what_cannot_be_exported_is_named(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="the knn model is not one"):
        train("knn", (X, CLASSES)).to_torch()
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(InputError, match=r"pip install .*\[onnx\]"):
        train("pca", X).to_onnx("model.onnx")
    assert not (tmp_path / "model.onnx").exists()
