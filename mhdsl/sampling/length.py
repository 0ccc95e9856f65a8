"""How many draws a run makes when it is left to itself, by their counted cost."""

from __future__ import annotations

import math

from mhdsl.sampling import limits, tuning
from mhdsl.sampling.chains import Draws
from mhdsl.sampling.plan import Plan


def _spent(draws: Draws) -> float:
    """Evaluations of the density."""
    return float(draws.statistic("n_steps").sum())


class Length:
    """Draws are counted in each chain. `thin` is that of the first ones."""

    def __init__(self, plan: Plan, thin: int) -> None:
        self._plan, self._thin, chains = plan, thin, len(plan.positions)
        self.budget = limits.step_budget(plan.target)
        self._numbers = chains * (plan.target.size + plan.target.noise)  # in a draw of every chain
        self._fitting = limits.draws_that_fit(plan.target, chains)

    @property
    def first(self) -> int:
        """The first batch."""
        plan, wanted = self._plan, tuning.FIRST_BATCH
        if plan.draw_cost + tuning.CHECK_COST * (plan.target.size + plan.target.noise) > tuning.COSTLY_DRAW:
            wanted //= 2
        if wanted * self._numbers > tuning.LARGE_BATCH:
            wanted //= 2
        # Soon enough to tell whether the rest of the budget would be of any use.
        each = max(plan.evaluations * self._thin * len(plan.positions), 1.0)
        affordable = max(100 * int(self.budget / 2 / each / 100), tuning.DRAWS_IF_IMPROPER)
        return min(tuning.DRAWS_IF_IMPROPER if plan.is_hopeless else wanted, affordable, self._fitting)

    def allowed(self, draws: Draws) -> int:
        most = limits.MOST_DRAWS * self._thin // draws.thin
        return min(most, self._fitting, int(draws.done * self.budget / _spent(draws)))

    def reason_to_stop(self, draws: Draws, needed: float) -> str | None:
        """Although `needed` times as many draws are wanted."""
        done, allowed, spent = draws.done, self.allowed(draws), _spent(draws)
        if allowed < 1.1 * done:
            return f"The run stopped at its budget, after {done:,} draws and {spent:,.0f} steps."
        has_tried = (
            done * draws.thin >= 4 * self.first * self._thin or spent > tuning.EARLY_SHARE * self.budget
        )
        if has_tried and done * needed > tuning.HOPELESS * allowed:
            return f"The run stopped after {done:,} draws: the budget of {allowed:,} would not be enough."
        return None

    def extended(self, draws: Draws, needed: float) -> tuple[Draws, int]:
        """The draws to go on from, which are thinned if they would be too many to check, and how far."""
        growth = min(max(1.3 * needed, 1.5), 4.0)
        # The need is known only roughly, so a run whose wait is felt approaches it in shorter batches.
        unfelt = 1 + tuning.UNFELT_WAIT / (_spent(draws) * self._plan.target.step_cost)
        growth = min(growth, max(unfelt, needed / 2, 1.4))
        planned = min(100 * math.ceil(draws.done * growth / 100), self.allowed(draws))
        most = max(tuning.FIRST_BATCH, tuning.MOST_CHECKED // self._numbers)
        may_thin = (
            self._plan.context.options.adaptation == "two-stage" and self._plan.context.options.thin == 1
        )
        while may_thin and planned > most and draws.done % 2 == 0:
            draws, planned = draws.halved(), planned // 2
        return draws, planned
