"""Few-shot regression of sinusoids: python -m experiments.sine --shots=2"""

import dataclasses
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from kernmeta import Episode, Examples, linalg, tasks
from kernmeta.cli import running
from kernmeta.cli.experiment import Experiment, Models, Study
from kernmeta.cli.flags import option
from kernmeta.cli.settings import Settings
from kernmeta.learners import baselines
from kernmeta.reports import poster
from kernmeta.tasks.sinusoids import X_RANGE, function
from kernmeta.training.evaluation import predictions

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True)
class SineSettings(Settings):
    noisy: bool = option(False, "Add noise, uniform in [0, 1), to every target.")
    pool: bool = option(False, "Use 11,000 fixed functions, and not a new one in each episode.")


def study(s: SineSettings) -> Study:
    queries = s.queries or poster.queries(s.shots)
    points = np.random.default_rng(s.seed).random((11_000, 2))
    train, validation, test = np.split(points, [8000, 9000]) if s.pool else [None] * 3
    return Study(
        tasks.sine(s.train_shots or s.shots, s.train_queries or queries, noisy=s.noisy, pool=train),
        tasks.sine(s.shots, queries, noisy=s.noisy, pool=validation),
        tasks.sine(s.shots, queries, noisy=s.noisy, pool=test),
        references={"Bayes floor": BAYES} if s.noisy else {},
    )


def posterior_mean(support: Examples, x: Float[Array, "m 1"]) -> Float[Array, "m 1"]:
    """The best possible prediction under the noise, over a grid of amplitudes and phases."""

    def basis(x: Array) -> Array:
        return jnp.concatenate([jnp.cos(x), jnp.sin(x)], axis=1)

    # A sinusoid is its values at 0 and pi / 2 times the cosine and the sine.
    grid = (np.mgrid[:50, :100].reshape(2, 1, -1) + 0.5) / np.reshape([50, 100], (2, 1, 1))
    values = function(jnp.asarray(grid, jnp.float32), jnp.array([[0], [np.pi / 2]]))
    noise = support.y - linalg.matmul(basis(support.x), values)
    # The likelihood's edges are softened a little, so that some grid point always has weight.
    excess = jnp.maximum(jnp.abs(noise - 0.5).max(axis=0, keepdims=True) - 0.5, 0)
    mean = linalg.matmul(values, jax.nn.softmax(-200 * excess).T)
    return linalg.matmul(basis(x), mean) + 0.5


BAYES = baselines.fixed(posterior_mean)


def plot(s: SineSettings, study: Study, models: Models) -> "Figure":
    from kernmeta.reports import plots

    rng = np.random.default_rng(s.seed)
    grid = np.linspace(*X_RANGE, 200)
    x = np.c_[rng.uniform(*X_RANGE, (3, s.shots)), np.tile(grid, (3, 1))]
    y = np.asarray(jax.jit(jax.vmap(function))(rng.random((3, 2)), x))
    support = x[:, : s.shots], y[:, : s.shots] + s.noisy * rng.random((3, s.shots))
    # Under noise, the best prediction is the function plus the noise's mean.
    query = x[:, s.shots :], y[:, s.shots :] + s.noisy / 2
    seen, unseen = (Examples(a[..., None], b[..., None]) for a, b in (support, query))
    episodes = Episode(seen, unseen)
    fitted = {name: predictions(*model, episodes) for name, model in models.items()}
    return plots.fits(grid, query[1], support, fitted)


EXPERIMENT = Experiment(
    __file__,
    __doc__,
    SineSettings,
    study,
    plot,
    published=lambda s: poster.table1(
        s.method, f"sine {s.shots} {'noisy' if s.noisy else 'clean'}"
    ),
)

if __name__ == "__main__":
    running.main(EXPERIMENT)
