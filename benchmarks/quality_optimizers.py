"""The mlp preset under every optimiser: python -m benchmarks.quality_optimizers FILE:TARGET...

Each table is shuffled. The accuracy is that on its last third, after learning from the rest with all else at auto.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import pandas as pd

from reverie.engine import train
from reverie.engine.optim.rules import RULES
from reverie.engine.settings.gradient import FULL_BATCH


def accuracy(optimizer, table, target):
    known, new = table[: len(table) * 2 // 3], table[len(table) * 2 // 3 :]
    with tempfile.TemporaryDirectory() as folder:
        settings = {"train.optimizer": optimizer}
        run = train("mlp", known, target=target, settings=settings, threads=1, out=Path(folder) / "run")
        return (run.predict(new).astype(str) == new[target].astype(str)).mean()


def main(arguments):
    warnings.simplefilter("ignore")
    named = [argument.rsplit(":", 1) for argument in arguments]
    tables = [(pd.read_csv(path).sample(frac=1, random_state=0), target) for path, target in named]
    print(f"| Optimiser | {' | '.join(Path(path).name.partition('.')[0] for path, _ in named)} | CPU time |")
    for optimizer in (*RULES, *FULL_BATCH):
        began = time.process_time()
        cells = [f"{accuracy(optimizer, *each):.3f}" for each in tables]
        print(f"| `{optimizer}` | {' | '.join(cells)} | {time.process_time() - began:.1f} s |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
