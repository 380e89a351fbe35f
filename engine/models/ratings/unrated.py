"""The model of clicks or purchases. With no rating to predict, there are only the choices (choices.py) to learn."""

from collections.abc import Sequence

from torch import Tensor

from reverie.engine.errors import InputError
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.ratings.recommender import Recommender
from reverie.engine.models.ratings.settings import RatingSettings
from reverie.engine.models.ratings.views import ListViews


class Unrated(Recommender[RatingSettings]):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if not self.choice_model:
            raise InputError("This data has no ratings, so model.choice_factors must be above 0.")

    def learn(self, batch: Batch) -> Phases:
        yield from self.fit_choices()

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.learn, epochs=1, objective="ndcg_at_10", maximize=True, capturable=False)]

    def work(self) -> float:
        return self.rows * self.config.choice_factors

    def predict(self, x: Tensor) -> Prediction:
        raise InputError("This run learned from choices alone, so it has no rating to predict. Use `recommend`.")

    def remarks(self) -> Sequence[str]:
        return [f"With no ratings for {self.config.kind} to predict, it learned only which items are chosen together."]

    def views(self) -> Sequence[Showing]:
        return ListViews(self).showings()
