"""Bayesian nets by Markov chain Monte Carlo: weights that wander through the posterior (Neal 1996).

Each chain's weights are a row of w [chains, count], and move on the cost U = −log p(w) − log p(D | w).
Burn-in tunes a step size for each chain and a scale for each weight. Sampling then leaves them fixed.
"""

import math
from collections.abc import Mapping, Sequence
from operator import itemgetter

import torch
from torch import Tensor

from reverie.engine.backend.losses import mean_loss
from reverie.engine.caveats import Caveat
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import COUNT, Figures, Phases, Setup, Showing, Stage, Work
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.showing import histogram
from reverie.engine.models.supervised import diagnostics
from reverie.engine.models.supervised.bayes import NOISE_RATE, NOISE_SHAPE, Bayesian, Posterior
from reverie.engine.models.supervised.settings import MCMCSettings
from reverie.engine.models.supervised.trace import ThinnedTrace
from reverie.engine.models.supervised.views import PredictionViews
from reverie.engine.optim.parameters import unpack
from reverie.engine.views import Curve, Line

_TARGET_ACCEPTANCE = {"hamiltonian": 0.75, "langevin": 0.574}
_UNCHECKED_STEP = 0.3
"""With no accept step to tune it by, a step is this long. The batches' noise then adds about 2% to its variance."""
_SCALES_UNTIL = 0.7
"""The share of burn-in after which only the step size is tuned."""
_MIXED = 1.1


class BayesMCMC(Bayesian[MCMCSettings]):
    schema = MCMCSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        chains, count = self.config.chains, self.nets.count
        self.exact = not 0 < self.batch_size < self.rows
        """Whether each step sees every case, and so can be put to the Metropolis test."""
        self.w, self.grad, self.scale, self._squares = (
            self.keep(name, self.zeros(chains, count)) for name in ("weights", "slope", "scale", "squares")
        )
        self.error = self.keep("error", self.zeros(chains, 1, dtype=torch.float64))
        """The error summed over the cases, which has the gradient `grad`. U holds it times `precision`."""
        self.precision, self.step_size = (self.keep(name, self.zeros(chains, 1)) for name in ("precision", "step_size"))
        self.steps = self.keep("steps", self.zeros(1, dtype=torch.int64), within=COUNT)
        self.samples = ThinnedTrace(self, "samples", self.config.samples, chains, count + 1)
        """Each holds a chain's weights, and then its noise's variance."""
        self.tallies = {name: self.keep(name, self.zeros(1)) for name in ("loss", "acceptance")[: 1 + self.exact]}
        self._trial = self.zeros(chains, count)
        self._gradient = self.zeros(chains, count)
        self._nets = self.nets.layers(self._trial, unpack(self._gradient, self.nets.layout))
        self._stiffness, self._progress = self.prior**-2, 0.0
        self._piece = max(128, (1 << 19) // (chains * max((self.output.units, *self.config.hidden))))
        self.schedulers.append(self._note_progress)

    def start(self, train: Batch) -> None:
        self.w.copy_(self.random.normal(*self.w.shape) * self.prior / 2)
        self.precision.fill_(1 / (self.known_noise or 1))
        self.step_size.fill_(self.config.step_size or (0.1 if self.exact else _UNCHECKED_STEP))

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(step, name, self.batch_size, tallies=self.tallies, capturable=False)
            for step, name in ((self.burn_in, "burn-in"), (self.draw, "sampling"))
        ]

    def work(self) -> float:
        return self.w.numel() * (self.batch_size or self.rows)

    def _note_progress(self, progress: float) -> None:
        self._progress = progress

    def burn_in(self, batch: Batch) -> Phases:
        self.steps += 1
        steps = int(self.steps)
        if steps == 1:
            self._trial.copy_(self.w)
            error, grad = yield from self._error_and_slope(batch)
            self.error.copy_(error)
            self.grad.copy_(grad)
        if steps == 1 or self._progress < _SCALES_UNTIL:
            # Over the posterior, the mean square of ∂U/∂w is the mean curvature along that weight.
            squares = self._force(self.w, self.grad).square_()
            self._squares.lerp_(squares, max(1 / steps, 0.02 if self.exact else 0.005))
            torch.rsqrt(self._squares + self._stiffness, out=self.scale)
        accepted = yield from self._move(batch)
        if accepted is not None and not self.config.step_size:
            gain = max(2 / steps**0.5, 0.05) if self._progress < 0.9 else 1 / steps**0.5
            self.step_size *= (min(gain, 0.7) * (accepted - _TARGET_ACCEPTANCE[self.config.sampler])).exp()
        if accepted is None and self._progress < _SCALES_UNTIL:
            # Scaled like this, a chain would take an age to come down from afar. So it starts with RMSprop's steps.
            rate = 0.02 * (1 - self._progress / _SCALES_UNTIL)
            self.w.addcmul_(self._force(self.w, self.grad).mul_(self.scale), self.prior, value=-rate)

    def draw(self, batch: Batch) -> Phases:
        yield from self._move(batch)
        self.samples.offer(lambda: torch.cat([self.w, 1 / self.precision], 1))

    def _move(self, batch: Batch) -> Work[Tensor | None]:
        """Returns each chain's chance of accepting its move, if moves are tested."""
        accepted = None
        if self.exact:
            leaps = self.config.leapfrog_steps if self.config.sampler == "hamiltonian" else 1
            accepted = yield from self._hamiltonian(batch, leaps)
            self.tallies["acceptance"] += accepted.mean()
        else:
            yield from self._langevin(batch)
        if self.infers_noise:
            self._draw_precision()
        self.tallies["loss"].add_(self.error.sum(), alpha=1 / (self.rows * self.config.chains))
        return accepted

    def _hamiltonian(self, batch: Batch, leaps: int) -> Work[Tensor]:
        """Give w a random momentum p, and follow their energy U + ½ p² by leapfrog steps.

        With one leap this is Langevin's method, made exact by the Metropolis test.
        """
        w, p, luck = (
            self._trial.copy_(self.w),
            self.random.normal(*self.w.shape),
            self.random.uniform(2, self.config.chains, 1),
        )
        # Trajectories of one length could keep coming back to where they began.
        step = self.scale * (self.step_size * (0.7 + 0.6 * luck[0]) if leaps > 1 else self.step_size)
        before = self._energy(w, p, self.error)
        p.addcmul_(step, self._force(w, self.grad), value=-0.5)
        for leap in range(1, leaps + 1):
            w.addcmul_(step, p)
            error, grad = yield from self._error_and_slope(batch)
            p.addcmul_(step, self._force(w, grad), value=-1 if leap < leaps else -0.5)
        # A trajectory that blew up has no energy, and must never be accepted.
        probability = (before - self._energy(w, p, error)).nan_to_num_(-math.inf).clamp_(max=0).exp_().to(self.dtype)
        accept = luck[1] < probability
        for kept, proposed in ((self.w, w), (self.grad, grad), (self.error, error)):
            torch.where(accept, proposed, kept, out=kept)
        yield "accept or reject"
        return probability

    def _langevin(self, batch: Batch) -> Work[None]:
        """Δw = −½ ε² ∂U/∂w + ε × noise, with the gradient estimated from a mini-batch (Welling and Teh 2011)."""
        step = self.scale * self.step_size
        self.w.addcmul_(step, self.random.around(self._force(self.w, self.grad).mul_(step).mul_(-0.5)))
        self._trial.copy_(self.w)
        error, grad = yield from self._error_and_slope(batch)
        self.grad.copy_(grad)
        self.error.lerp_(error, max(batch.x.shape[1] / self.rows, 0.02))  # One batch alone would misjudge the noise.

    def _error_and_slope(self, batch: Batch) -> Work[tuple[Tensor, Tensor]]:
        """The error over all the training cases at the trial weights, and its gradient, as judged from this batch."""
        (chains, _), rows = self.w.shape, batch.x.shape[1]
        error = self.zeros(chains, dtype=torch.float64)
        for start in range(0, rows, self._piece):
            cases = batch.map(itemgetter((0, slice(start, start + self._piece))))
            cases = cases.map(lambda part: part.expand(chains, *part.shape))
            earlier = self._gradient.clone() if start else None
            done = self._nets.forward(cases.x)
            grad = mean_loss(*self.output.loss(done.output, cases.target), cases.weight, error, 1)
            self._nets.backward(done, grad)
            if earlier is not None:
                self._gradient += earlier
            yield "gradient"
        return error[:, None] * (self.rows / rows), self._gradient.mul_(self.rows / rows)

    def _force(self, w: Tensor, grad: Tensor) -> Tensor:
        """∂U/∂w"""
        return (self.precision * grad).addcmul_(self._stiffness, w)

    def _energy(self, w: Tensor, p: Tensor, error: Tensor) -> Tensor:
        squares = (p * p).addcmul_(self._stiffness * w, w).sum(1, keepdim=True, dtype=torch.float64)
        return (self.precision * error).add_(squares, alpha=0.5)

    def _draw_precision(self) -> None:
        """A Gibbs step. Given the weights, the precision is Gamma: a χ² variable over twice the rate."""
        freedom = round(2 * NOISE_SHAPE) + self.rows * self.coding.outputs
        if freedom <= 200:
            chi_squared = self.random.normal(self.config.chains, freedom).square_().sum(1, keepdim=True)
        else:  # The cube root of χ² is then all but Gaussian (Wilson and Hilferty).
            spread = 2 / (9 * freedom)
            chi_squared = (
                self.random.normal(self.config.chains, 1).mul_(spread**0.5).add_(1 - spread).pow_(3).mul_(freedom)
            )
        self.precision.copy_(chi_squared / (2 * (NOISE_RATE + self.error)))

    def kept(self) -> Tensor:
        """[draws, chains, count + 1]. Until there are samples, where the chains stand."""
        return self.samples.entries() if self.samples.offered else torch.cat([self.w, 1 / self.precision], 1)[None]

    def posterior(self) -> Posterior:
        samples = self.kept().flatten(0, 1)
        return Posterior(samples[:, :-1], samples.new_full([len(samples)], 1 / len(samples)), samples[:, -1].mean())

    def evaluate(self, parts: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = yield from super().evaluate(parts, final)
        for name, part in parts.items():
            results[name] |= self.diagnose(part.spread(32).x)
        return results

    def diagnose(self, x: Tensor) -> Figures:
        """The worst R-hat and effective sample size among the outputs for these cases.

        The weights are no guide: chains that give the same answers may have their hidden units in another order.
        """
        if len(self.kept()) < 4:
            return {}
        draws = self._outputs(x)
        return {"r_hat": diagnostics.r_hat(draws).max(), "effective_samples": diagnostics.effective_size(draws).min()}

    def _outputs(self, x: Tensor) -> Tensor:
        """[draws, chains, rows × units]"""
        kept = self.kept()
        z = torch.cat([z for _, z in self.nets.outputs(kept.flatten(0, 1)[:, :-1], x)])
        return (z.log_softmax(-1) if len(self.coding.classes) > 2 else z).reshape(*kept.shape[:2], -1)

    def remarks(self) -> Sequence[str]:
        r_hat = float(self.diagnose(self.data["train"].spread(32).x).get("r_hat", math.inf)) if self.data else 1.0
        if r_hat <= _MIXED:
            return ()
        return [
            Caveat(
                f"The chains have not mixed: R-hat is {r_hat:.2f}, and should be under {_MIXED}. Predictions still "
                "average over them, but their uncertainty is rough. More epochs would help."
            )
        ]

    def chain_states(self) -> Tensor:
        return self.w

    def export(self) -> dict[str, Tensor]:
        """Every sample kept, as [draws, chains, ...], for coded inputs and targets."""
        kept = self.kept()
        named = unpack(kept.flatten(0, 1)[:, :-1], self.nets.layout)
        noise = {} if self.coding.classes else {"noise_variance": kept[..., -1]}
        return {key: value.unflatten(0, kept.shape[:2]) for key, value in named.items()} | noise

    def own_views(self, gallery: PredictionViews) -> Sequence[Showing]:
        def traces() -> Curve:
            draws = to_array(self._outputs(self.examples.x[:1])[:, :6, 0])
            times = to_array(torch.arange(len(draws)))
            return Curve(tuple(Line(f"chain {c + 1}", times, draws[:, c]) for c in range(draws.shape[1])), "sample")

        def chains() -> Curve:
            alone = (Posterior(w[None], w.new_ones(1), w.new_zeros(())) for w in self.w[:5])
            return gallery.fit(
                {f"chain {c + 1}": lambda x, p=p: Prediction(self.average(p, x).value) for c, p in enumerate(alone)}
            )

        wandering = [Showing("chains", chains, caption="The net that each chain holds now.")]
        return [
            *(wandering if self.coding.features == 1 else ()),
            Showing("traces", traces, caption="One output in each chain's samples. Mixed chains overlap."),
            Showing("weights", lambda: histogram(unpack(self.w, self.nets.layout)), "weights"),
        ]
