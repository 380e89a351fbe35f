"""The wake-sleep algorithm (Hinton, Dayan, Frey and Neal 1995; lecture 13).

    Wake     Draw h from q(h | x) for real data. The generative weights learn to raise log p(x, h).
    Sleep    Dream x and h from p(x, h). The recognition weights learn to raise log q(h | x).

Both learn by the delta rule of directed.py. The reweighted form (Bornschein and Bengio 2015) draws several h, weighs
them by p(x, h) / q(h | x), and lets the recognition weights learn from them too.
"""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from reverie.engine.models.base import Figures, Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.belief.belief_net import QUICK_SAMPLES, BeliefNet, Proposal
from reverie.engine.models.belief.directed import RecognitionNet, row_shares
from reverie.engine.models.belief.directed_views import follow_wake_sleep
from reverie.engine.models.belief.settings import WakeSleepSettings
from reverie.engine.models.belief.stack import sparse_bias
from reverie.engine.models.diagrams import with_step_views
from reverie.engine.models.rehearsal import step_views
from reverie.engine.models.showing import filters_view
from reverie.engine.optim.optimizer import Optimizer


class WakeSleep(BeliefNet[WakeSleepSettings]):
    schema = WakeSleepSettings
    recognition_class = RecognitionNet

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.recognition = self.recognition_class(self, self.coding.features, self.hidden)
        self.recognition_optimizer = Optimizer(self.recognition.parameters)
        self.sleep_loss = self.keep("sleep_loss", self.zeros(self.replicas))
        self.is_reweighted = self.config.method == "reweighted"
        self.wakes = self.config.method != "sleep-only"

    def start(self, train: Batch) -> None:
        super().start(train)
        self.recognition.randomize()
        # Many causes that start half on drown each other in noise, and never recover.
        for bias in (*self.recognition.biases, *self.generative.biases[1:]):
            bias.fill_(sparse_bias(bias.shape[-1]))
        if not self.config.prior_bias:
            self.generative.prior.fill_(sparse_bias(self.hidden[-1]))

    def wake(self, batch: Batch) -> None:
        known = None if batch.known is None else batch.known[:, None]
        states, upward = self.recognition.ascend(batch.x[:, None], self.config.samples if self.is_reweighted else 1)
        downward = self.generative.inputs(states)
        shares = row_shares(batch.x, batch.weight)
        if self.is_reweighted:
            log_p = self.generative.log_joint(states, downward, known)
            log_q = self.recognition.log_probability(states, upward)
            shares = shares * (log_p - log_q).softmax(1)[..., None]
            self.recognition.learn(states, upward, shares)
        self.generative.learn(states, downward, shares, known)

    def sleep(self, like: Tensor) -> None:
        """There is a dream for each row of `like`, and a document is as long as its row."""
        z, hidden = self.generative.dream(like.shape[1])
        states = [self.generative.visible.draw(z, like[:, None], self.random), *hidden]
        upward = self.recognition.inputs(states)
        self.recognition.learn(states, upward, row_shares(like, None))
        self.sleep_loss -= self.recognition.log_probability(states, upward).mean((1, 2))

    def learn(self, batch: Batch) -> Phases:
        if self.wakes:
            self.wake(batch)
            self.optimizer.step()
            yield "wake"
        grad = self.recognition.parameters.flat_grad
        wake_grad = grad.clone() if self.is_reweighted else None
        self.sleep(batch.x)
        if wake_grad is not None:
            grad.lerp_(wake_grad, 0.5)
        self.recognition_optimizer.step()
        yield "sleep"

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(
                self.learn,
                batch_size=self.batch_size,
                tallies={"sleep_loss": self.sleep_loss},
                monitor=self._monitor,
                objective="log_likelihood" if self.wakes else "sleep_loss",
                maximize=self.wakes,
                capturable=self.generative.visible.units.capturable,
            )
        ]

    def _monitor(self) -> Figures:
        metrics = self.log_likelihood(self.data["train"].spread(40), QUICK_SAMPLES)
        return {name: rows.mean(-1) for name, rows in metrics.items()}

    def proposal(self, x: Tensor, known: Tensor | None) -> Proposal:
        if known is not None:
            # The recognition net has only seen whole rows, so missing values get better and better guesses.
            for _ in range(10):
                x = x.where(known, self.generative.visible.mean(self.generative.input(0, self.explain(x)[0]), x))
        first = self.recognition.input(0, x)

        def draw(samples: int) -> tuple[list[Tensor], Tensor]:
            states, inputs = self.recognition.ascend(x, samples, first)
            return states, self.recognition.log_probability(states, inputs)

        return draw

    def explain(self, x: Tensor) -> list[Tensor]:
        return self.recognition.means(x)

    def inferred_posterior(self, x: Tensor) -> tuple[str, Tensor]:
        states = self.configurations(x)
        return "recognition", self.recognition.log_probability(states, self.recognition.inputs(states))[0].exp()

    def views(self) -> Sequence[Showing]:
        weights = self.recognition.weights[0][0]
        caption = "What each first-layer cause looks for."
        offered = [
            *super().views(),
            Showing("recognition", lambda: filters_view(weights, self.coding), caption=caption),
        ]
        sizes = (self.coding.features, *self.hidden)
        return with_step_views(offered, *step_views(partial(follow_wake_sleep, self)), sizes)
