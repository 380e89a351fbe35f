"""The wake-sleep algorithm (Hinton, Dayan, Frey and Neal 1995), plain or reweighted (Bornschein and Bengio 2015).

Awake, the recognition weights explain the data, and the generative weights learn to produce those explanations.
Asleep, the generative weights dream, and the recognition weights learn to recover the causes of the dreams.
"""

from collections.abc import Sequence

from torch import Tensor

from reverie.engine.models.base import Figures, Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.belief.belief_net import QUICK_SAMPLES, BeliefNet, Proposal
from reverie.engine.models.belief.directed import Recognition, row_shares
from reverie.engine.models.belief.settings import WakeSleepSettings
from reverie.engine.models.belief.stack import sparse_bias
from reverie.engine.models.showing import filters_view
from reverie.engine.optim.optimizer import Optimizer


class WakeSleep(BeliefNet[WakeSleepSettings]):
    schema = WakeSleepSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.recognition = Recognition(self, self.coding.features, self.hidden)
        self.recognition_optimizer = Optimizer(self.recognition.parameters)
        self.sleep_loss = self.keep("sleep_loss", self.zeros(self.replicas))

    def start(self, train: Batch) -> None:
        super().start(train)
        self.recognition.randomize(0.1)
        # Many causes that start half on drown each other in noise, and never recover.
        downward = [*self.net.biases[1:], *([] if self.config.prior_bias else [self.net.prior])]
        for bias in (*self.recognition.biases, *downward):
            assert bias is not None
            bias.fill_(sparse_bias(bias.shape[-1]))

    def stages(self) -> Sequence[Stage]:
        wakes = self.config.method != "sleep-only"
        return [
            Stage(
                self.learn,
                batch_size=self.batch_size,
                tallies={"sleep_loss": self.sleep_loss},
                monitor=self.monitor,
                objective="log_likelihood" if wakes else "sleep_loss",
                maximize=wakes,
                capturable=self.net.visible.units.capturable,
            )
        ]

    def learn(self, batch: Batch) -> Phases:
        method, gradient = self.config.method, self.recognition.parameters.flat_grad
        if method != "sleep-only":
            self.wake(batch)
            self.optimizer.step()
            yield "wake"
        awake = gradient.clone() if method == "reweighted" else None
        self.sleep(batch.x)
        if awake is not None:
            gradient.lerp_(awake, 0.5)
        self.recognition_optimizer.step()
        yield "sleep"

    def wake(self, batch: Batch) -> None:
        """Each explanation counts by its importance weight, p(x, h) / q(h | x). One alone counts in full."""
        net, recognition, reweighted = self.net, self.recognition, self.config.method == "reweighted"
        samples, known = self.config.samples if reweighted else 1, None if batch.known is None else batch.known[:, None]
        states, upward = recognition.ascend(batch.x[:, None], samples)
        downward = net.inputs(states)
        shares = row_shares(batch.x, batch.weight)
        if reweighted:
            log_weights = net.log_joint(states, downward, known) - recognition.log_probability(states, upward)
            shares = shares * log_weights.softmax(1)[..., None]
            recognition.learn(states, upward, shares)
        net.learn(states, downward, shares, known)

    def sleep(self, like: Tensor) -> None:
        z, hidden = self.net.descend(self.net.draw_top(like.shape[1]))
        states = [self.net.visible.draw(z, like[:, None], self.random), *hidden]
        upward = self.recognition.inputs(states)
        self.recognition.learn(states, upward, row_shares(like, None))
        self.sleep_loss -= self.recognition.log_probability(states, upward).mean((1, 2))

    def monitor(self) -> Figures:
        figures = self.log_likelihood(self.data["train"].spread(40), QUICK_SAMPLES)
        return {name: rows.mean(-1) for name, rows in figures.items()}

    def proposal(self, x: Tensor, known: Tensor | None) -> Proposal:
        if known is not None:
            # The recognition net has only seen whole rows, so the gaps are filled with better and better guesses.
            for _ in range(10):
                guess = self.net.visible.mean(self.net.input(0, self.explain(x)[0]), x)
                x = x.where(known, guess)
        first = self.recognition.input(0, x)

        def draw(samples: int) -> tuple[list[Tensor], Tensor]:
            states, inputs = self.recognition.ascend(x, samples, first)
            return states, self.recognition.log_probability(states, inputs)

        return draw

    def explain(self, x: Tensor) -> list[Tensor]:
        return self.recognition.means(x)

    def guesses(self, x: Tensor, known: Tensor | None) -> tuple[str, Tensor]:
        states = self.configurations(x)
        return "recognition", self.recognition.log_probability(states, self.recognition.inputs(states))[0].exp()

    def views(self) -> Sequence[Showing]:
        recognition = Showing(
            "recognition",
            lambda: filters_view(self.recognition.weights[0][0], self.coding),
            caption="What each first-layer cause looks for.",
        )
        return [*super().views(), recognition]
