"""From a file to rows that are ready to train on, and from a file of new rows to a file of answers.

Reverie finds the columns' roles and the dates' format for itself. Its peer is told them.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import OURS, benchmark, clocked, fitted
from benchmarks.inputs import dense
from reverie.engine.data import prepare
from reverie.engine.data.write import write
from reverie.engine.settings.data import DataSettings, Needs

PEER = "pandas and scikit-learn"
DATES = {"ordered": "%Y-%m-%d %H:%M:%S", "born": "%d/%m/%Y"}
CATEGORIES = {"town": 23, "plan": 4, "paid": 2}
NUMBERS = [f"amount_{number}" for number in range(7)]
_SCRATCH = tempfile.TemporaryDirectory()


def scratch(name: str) -> Path:
    return Path(_SCRATCH.name) / name


def numbers_file(rows: int, columns: int) -> Path:
    """Four-decimal numbers. One piece is repeated, since writing takes longer than reading."""
    piece = min(rows, 50_000)
    frame = pl.DataFrame(dense(piece, columns)[0], [f"c{number}" for number in range(columns)])
    header, _, body = frame.write_csv(float_precision=4).encode().partition(b"\n")
    with scratch("numbers.csv").open("wb") as file:
        file.writelines([header, b"\n", *[body] * (rows // piece)])
    return scratch("numbers.csv")


def customers_file(rows: int, name: str = "customers.csv") -> Path:
    """An id, two kinds of date, three categories and seven numbers, with gaps, and a target."""
    rng = np.random.default_rng(rows)

    def with_gaps(values, share):
        return pl.Series(values).scatter(np.flatnonzero(rng.random(rows) < share), None)

    ordered = np.datetime64("2019-01-01", "ms") + 1000 * rng.integers(5 * 365 * 86_400, size=rows)
    born = ordered - 86_400_000 * rng.integers(20 * 365, 60 * 365, rows)
    amounts = rng.lognormal(3, 0.5, (len(NUMBERS), rows)).round(2)
    columns = {"id": "A" + pl.Series(rng.permutation(rows)).cast(pl.String).str.zfill(7)}
    for (column, form), times in zip(DATES.items(), (ordered, born), strict=True):
        columns[column] = pl.Series(times).dt.to_string(form)
    for column, count in CATEGORIES.items():
        labels = pl.Series([f"{column} {chr(97 + number)}" for number in range(count)])
        columns[column] = with_gaps(labels.gather(rng.integers(count, size=rows)), 0.03)
    columns |= {column: with_gaps(amounts[place], 0.05 * (place % 2)) for place, column in enumerate(NUMBERS)}
    columns["left"] = pl.Series(["no", "yes"]).gather((amounts[0] - amounts[2] > rng.normal(0, 5, rows)).astype(int))
    pl.DataFrame(columns).write_csv(scratch(name))
    return scratch(name)


def shape(x) -> str:
    return f"{len(x):,} x {x.shape[1]}"


def ready(path: Path, target: str):
    settings = DataSettings(str(path), target=target)
    return clocked(lambda: prepare(settings, Needs(target="required")), lambda dataset: shape(dataset.train.x))


def split_and_coded(x, y, coder, stratify: bool):
    """The training part. The other two are coded too."""
    from sklearn.model_selection import train_test_split

    train, held, _, _ = train_test_split(x, y, test_size=0.2, stratify=y if stratify else None, random_state=0)
    coded = coder.fit_transform(train).astype(np.float32, copy=False)
    coder.transform(held).astype(np.float32, copy=False)
    return coded


def read_customers(path: Path):
    import pandas as pd

    frame = pd.read_csv(path, dtype=dict.fromkeys([*CATEGORIES, "left"], "category"))
    for column, form in DATES.items():
        frame[column] = pd.to_datetime(frame[column], format=form)
    return frame


def customer_coder():
    """The features that Reverie makes."""
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

    def calendar(dates):
        days = dates.to_numpy("M8[s]").astype(np.float64) / 86_400
        angles = 2 * np.pi * np.hstack([days[:, :1] % 1, days / 7 % 1, days / 365.2425 % 1])
        return np.hstack([(days - 15_000) / 3000, np.sin(angles), np.cos(angles)])

    return make_column_transformer(
        (FunctionTransformer(calendar), list(DATES)),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype=np.float32), list(CATEGORIES)),
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler(copy=False)), NUMBERS),
    )


def rows_of(small: int, usual: int) -> dict:
    return {"small": {"rows": small}, "usual": {"rows": usual}, "large": {"rows": 10 * usual}}


@benchmark("A CSV of 37 numbers a row, made ready", **rows_of(5_000, 100_000), linear=True)
def numeric_csv(rows):
    path = numbers_file(rows, 37)

    def theirs():
        import pandas as pd
        from sklearn.preprocessing import StandardScaler

        def work():
            frame = pd.read_csv(path, dtype=np.float32)
            y = frame.pop("c0").to_numpy()
            return split_and_coded(frame.to_numpy(), y, StandardScaler(copy=False), stratify=False)

        return clocked(work, shape)

    return {OURS: lambda: ready(path, "c0"), PEER: theirs}


@benchmark("A CSV of 1,000,000 x 50 numbers, made ready, beside merely reading it", headline={"rows": 1_000_000})
def headline_csv(rows):
    path = numbers_file(rows, 50)

    def theirs():
        import pandas as pd

        return clocked(lambda: pd.read_csv(path), shape)

    return {OURS: lambda: ready(path, "c0"), "pandas.read_csv": theirs}


@benchmark("A CSV of categories, dates and gaps, made ready", **rows_of(5_000, 60_000), linear=True)
def mixed_csv(rows):
    path = customers_file(rows)

    def theirs():
        coder = customer_coder()

        def work():
            frame = read_customers(path)
            return split_and_coded(frame, frame["left"].cat.codes, coder, stratify=True)

        return clocked(work, shape)

    return {OURS: lambda: ready(path, "left"), PEER: theirs}


@benchmark("An .npz of 83 numbers a row, made ready", **rows_of(10_000, 100_000), linear=True)
def archive(rows):
    x, y = dense(min(rows, 100_000), 83)
    path = scratch("arrays.npz")
    np.savez(path, x=np.tile(x, (rows // len(x), 1)), y=np.tile(y, rows // len(x)))

    def theirs():
        from sklearn.preprocessing import StandardScaler

        def work():
            with np.load(path) as arrays:
                return split_and_coded(arrays["x"], arrays["y"], StandardScaler(copy=False), stratify=True)

        return clocked(work, shape)

    return {OURS: lambda: ready(path, ""), "NumPy and scikit-learn": theirs}


@benchmark("`mlp`, `predict` from a CSV to a CSV", **rows_of(5_000, 50_000), linear=True)
def csv_to_csv(rows):
    known, new, out, models = customers_file(2_000, "known.csv"), customers_file(rows), scratch("answers.csv"), {}

    def accuracy(_):
        return f"accuracy {(pl.read_csv(out)['prediction'] == pl.read_csv(new)['left']).mean():.3f}"

    def ours():
        from reverie.engine.results.answers import predicted

        run = models[OURS] = models.get(OURS) or fitted(
            "mlp", known, target="left", settings={"model.hidden": [64]}, epochs=20
        )

        def work():  # As `reverie predict` does, once the run is open.
            answer = predicted(run.outcome(new))
            write(out, answer.values, answer.columns, answer.keys)

        return clocked(work, accuracy)

    def theirs():
        from sklearn.neural_network import MLPClassifier
        from sklearn.pipeline import make_pipeline

        if PEER not in models:
            frame, net = read_customers(known), MLPClassifier([64], max_iter=40, random_state=0)
            models[PEER] = make_pipeline(customer_coder(), net).fit(frame, frame["left"])
        model = models[PEER]

        def work():
            import pandas as pd

            frame = pd.read_csv(new, dtype=dict.fromkeys(CATEGORIES, "category"))
            dated = frame.assign(**{name: pd.to_datetime(frame[name], format=form) for name, form in DATES.items()})
            chances = model.predict_proba(dated).astype(np.float32)
            answers = frame[["id", *DATES]].assign(prediction=model.classes_[chances.argmax(1)])
            answers.assign(p_no=chances[:, 0], p_yes=chances[:, 1]).to_csv(out, index=False)

        return clocked(work, accuracy)

    return {OURS: ours, PEER: theirs}
