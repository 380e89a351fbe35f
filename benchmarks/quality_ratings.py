"""The rating models and their blend on MovieLens small, beside Surprise's SVD. Every tenth rating is held out.

    python -m benchmarks.quality_ratings

Reverie's presets run as they are, so 2% of their training ratings go to validation.
"""

import numpy as np

from benchmarks.harness import fitted
from benchmarks.suites.ratings import MOVIELENS, ratings, rmse, surprise

PEERS = {
    "Surprise SVD": {},
    "Surprise SVD, 100 epochs": {"n_factors": 150, "n_epochs": 100, "lr_all": 0.01, "reg_all": 0.1},
}

if __name__ == "__main__":
    (seen, unseen), predictions = ratings(), []
    for preset in ("rbm-ratings", "matrix-factorization"):
        predictions.append(fitted(preset, seen, test_data=unseen).predict(unseen[:, :2]))
        print(f"{preset}: {rmse(predictions[-1], unseen)}")
    print(f"their mean: {rmse(np.mean(predictions, 0), unseen)}")
    for name, options in PEERS.items():
        print(f"{name}: {surprise(MOVIELENS, **options).quality}")
