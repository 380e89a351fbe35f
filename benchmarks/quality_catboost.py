"""The mlp preset beside CatBoost, on a folder of tables: python -m benchmarks.quality_catboost FOLDER

Each CSV file in FOLDER must be shuffled already, and have a `target`. Both learn from its first three quarters, with
their defaults and one thread, and predict the rest. The error is the RMSE, or for classes the root of the Brier score.
The time is the CPU time of the whole call, fitting and predicting. mlp runs twice: as it is, and as the single net.
"""

import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import catboost
import numpy as np
import pandas as pd

from reverie.engine import train


def with_catboost(known, new):
    """Like `with_mlp`, it returns the columns that `reverie predict` would write."""
    labels = list(new.select_dtypes(exclude="number"))
    x, new = (rows[new.columns].fillna(dict.fromkeys(labels, "")) for rows in (known, new))
    options = {"thread_count": 1, "verbose": False, "allow_writing_files": False, "cat_features": labels}
    if known.target.dtype.kind == "f":
        return {"prediction": catboost.CatBoostRegressor(**options).fit(x, known.target).predict(new, thread_count=1)}
    model = catboost.CatBoostClassifier(**options).fit(x, known.target)
    probabilities = model.predict_proba(new, thread_count=1)
    return {f"p_{name}": column for name, column in zip(model.classes_, probabilities.T, strict=True)}


def with_mlp(settings, known, new):
    with tempfile.TemporaryDirectory() as folder:
        run = train("mlp", known, target="target", settings=settings, threads=1, out=Path(folder) / "run")
        return run.predict_columns(new)


def error(columns, truth):
    if truth.dtype.kind == "f":
        return np.sqrt(np.mean(np.square(columns["prediction"] - truth)))
    squares = (np.square(p - (truth == name[2:])) for name, p in columns.items() if name.startswith("p_"))
    return np.sqrt(np.mean(sum(squares)))


def measure(fit, table):
    """The error, the seconds, and the share of targets within their intervals."""
    known, new = table[: len(table) * 3 // 4], table[len(table) * 3 // 4 :]
    began = time.process_time()
    columns = fit(known, new.drop(columns="target"))
    seconds = time.process_time() - began
    covered = new.target.between(columns["lower"], columns["upper"]).mean() if "lower" in columns else np.nan
    return error(columns, new.target), seconds, covered


def main(folder):
    fits = [with_catboost, partial(with_mlp, {}), partial(with_mlp, {"model.members": 1})]
    warnings.simplefilter("ignore")
    warm_up = pd.DataFrame({"x": np.arange(200.0) % 7, "target": np.arange(200.0) % 31 / 3})
    for fit in fits:  # Loading kernels is no table's cost.
        measure(fit, warm_up)
        measure(fit, warm_up.assign(target=np.resize(["a", "b", "c"], 200)))
    print("| Table | CatBoost | `mlp` | With `model.members=1` |\n|---|---|---|---|")
    results = []
    for path in sorted(folder.glob("*.csv*")):
        table = pd.read_csv(path)
        if table.target.dtype.kind in "iub":  # The two sides might differ on whether these are classes.
            sys.exit(f"{path.name}: write the target as decimals, such as 3.0, or as names of classes, such as c3.")
        (theirs, seconds, _), *ours = found = [measure(fit, table) for fit in fits]
        cells = [
            f"{own / theirs:.3f}, {spent:.1f} s" + ("" if np.isnan(covered) else f", covers {covered:.1%}")
            for own, spent, covered in ours
        ]
        print(f"| {path.name.partition('.')[0]} | {theirs:.4g}, {seconds:.1f} s | {' | '.join(cells)} |", flush=True)
        results.append(found)
    errors, seconds, _ = np.transpose(results)
    ratios = np.exp(np.log(errors / errors[0]).mean(1))
    cells = [f"{ratio:.3f}, {total:.1f} s" for ratio, total in zip(ratios, seconds.sum(1), strict=True)]
    print(f"| Geometric mean, and time in all | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
