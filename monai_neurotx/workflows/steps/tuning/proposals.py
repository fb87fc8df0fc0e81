"""The settings of the next trials, which Optuna proposes, and which of them to prune.

Trials come in rounds, and a round learns only from the rounds before it. So its trials can run anywhere and
in any order, and a search makes the same choice however it was shared out or interrupted.
"""

import itertools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from monai_neurotx.workflows.steps.tuning.space import Dimension, Value

SMALLEST_ROUND, MOST_ROUNDS = 4, 10
REDRAWS = 20  # of settings that were tried already


@dataclass(frozen=True)
class Trial:
    """A higher `score` is better. `steps` are the scores on the way, by which trials are pruned."""

    number: int
    settings: dict[str, Value]
    state: Literal["complete", "pruned", "failed"]
    steps: list[float] = field(default_factory=list)
    score: float | None = None
    loss: float | None = None
    reason: str | None = None


def grid_of(space: Sequence[Dimension], most: int) -> list[dict[str, Value]] | None:
    """Every point of a space that has at most `most`."""
    axes = [values for dimension in space if (values := dimension.all_values) is not None]
    if len(axes) < len(space) or math.prod(map(len, axes)) > most:
        return None
    return [dict(zip((d.name for d in space), point, strict=True)) for point in itertools.product(*axes)]


def rounds_of(trials: int) -> list[range]:
    size = max(SMALLEST_ROUND, math.ceil(trials / MOST_ROUNDS))
    return [range(start, min(start + size, trials)) for start in range(0, trials, size)]


@contextmanager
def _quietly() -> Iterator[Any]:
    import optuna  # only now, since every job imports this module

    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield optuna
    finally:
        optuna.logging.set_verbosity(before)


def _distribution(dimension: Dimension) -> Any:
    from optuna import distributions

    if not dimension.is_range:
        return distributions.CategoricalDistribution(dimension.values)
    kind = distributions.IntDistribution if dimension.is_whole else distributions.FloatDistribution
    low, high = dimension.values
    return kind(low, high, log=dimension.is_logarithmic)


@dataclass
class Proposal:
    """The `settings` of a trial that is yet to run, and the `earlier` trials that it is judged against."""

    settings: dict[str, Value]
    earlier: Sequence[Trial]
    steps: list[float] = field(default_factory=list)

    def is_poor(self, score: float) -> bool:
        """Take the trial's next step, and say whether it is behind the finished trials' median there.

        Optuna's `MedianPruner` would judge the trial's best step so far, which one easy fold can decide.
        """
        step = len(self.steps)
        self.steps.append(score)
        others = [t.steps[step] for t in self.earlier if t.state == "complete" and len(t.steps) > step]
        return len(others) > 1 and bool(score < np.median(others))


def propose(
    space: Sequence[Dimension],
    numbers: range,
    earlier: Sequence[Trial],
    fixed: Sequence[Mapping[str, Value]],
    seed: int,
) -> dict[int, Proposal]:
    """A round's trials. The first trials of the search have the `fixed` settings, which may be only some."""
    distributions = {dimension.name: _distribution(dimension) for dimension in space}
    random = np.random.default_rng([seed, numbers.start])
    with _quietly() as optuna:
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=SMALLEST_ROUND, constant_liar=True, seed=int(random.integers(2**31))
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in earlier:
            # To the sampler, a trial that was pruned before any step is worse than all others.
            state = "COMPLETE" if trial.state == "complete" else "PRUNED"
            study.add_trial(
                optuna.trial.create_trial(
                    state=optuna.trial.TrialState[state],
                    params=trial.settings,
                    distributions=distributions,
                    value=trial.score,
                    intermediate_values=dict(enumerate(trial.steps)),
                )
            )
        tried, proposals = [trial.settings for trial in earlier], {}
        for number in numbers:
            given = {} if earlier else _spread(space, number, len(numbers), seed)
            study.enqueue_trial(given | dict(fixed[number] if number < len(fixed) else {}))
            asked = study.ask(distributions)
            for _ in range(REDRAWS):
                if _tidy(space, asked.params) not in tried:
                    break
                study.tell(asked, state=optuna.trial.TrialState.FAIL)  # which the sampler ignores
                study.enqueue_trial({d.name: _at(d, random.random()) for d in space})
                asked = study.ask(distributions)
            tried.append(_tidy(space, asked.params))
            proposals[number] = Proposal(tried[-1], earlier)
    return proposals


def _spread(space: Sequence[Dimension], number: int, count: int, seed: int) -> dict[str, Value]:
    """The first round is a Latin hypercube, since so few random draws often miss half of a range."""
    random = np.random.default_rng(seed)
    return {d.name: _at(d, (random.permutation(count)[number] + random.random()) / count) for d in space}


def _at(dimension: Dimension, share: float) -> Value:
    """The value that lies this `share` of the way along."""
    if not dimension.is_range:
        return dimension.values[int(share * len(dimension.values))]
    low, high = dimension.values
    value = low * (high / low) ** share if dimension.is_logarithmic else low + share * (high - low)
    return round(value) if dimension.is_whole else float(value)


def _tidy(space: Sequence[Dimension], drawn: Mapping[str, Any]) -> dict[str, Value]:
    """To three digits, so that the value which a report shows is the one that was used."""
    return {
        d.name: short
        if d.all_values is None and d.holds(short := float(f"{drawn[d.name]:.3g}"))
        else drawn[d.name]
        for d in space
    }
