"""Part of a multivariate response, given the rest of it: what leaving that part out needs.

With precision P and g = P (y - mean), a normal's part B has precision P[B, B] given the rest, and lies at
the squared distance g[B]ᵀ P[B, B]⁻¹ g[B] from its mean. A Student's t follows from the same two (Bürkner,
Gabry and Vehtari, 2021). Gaps in a vector are parameters, so they count as part of the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sympy import Expr, S, Symbol, oo

from mhdsl.codegen.arrays import CompiledArrays
from mhdsl.ir.array import Array, scalar
from mhdsl.ir.indexed import new_index
from mhdsl.ir.operations import Cholesky
from mhdsl.ir.steps import Loop, Rows, Step
from mhdsl.model.checked import CheckedModel, SampleSite
from mhdsl.model.distributions import Changed, Named
from mhdsl.passes.workspace import Workspace
from mhdsl.sampling.target import Floats, Indices
from mhdsl.simulation.ancestral import places
from mhdsl.simulation.blocks import over_draws, stride_for
from mhdsl.workflow.draws import Draws

LONG = 40  # elements, from which a triangular inverse repays a call for each matrix


class Whitened(NamedTuple):
    """For each draw and vector. The precision is Wᵀ W."""

    factor: Floats  # W
    residuals: Floats  # W (y - mean)
    log_slopes: Floats  # of each element, where the left side of `~` is an expression
    df: Floats  # inf for a normal

    def log_density(self, count: Any, log_determinant: Floats, distance: Floats, log_slope: Floats) -> Floats:
        """Of parts with `count` elements. The arguments have a last axis of parts."""
        common = log_determinant / 2 + log_slope
        if np.isinf(self.df).all():
            return np.asarray(common - (count * math.log(math.tau) + distance) / 2)
        from scipy.special import gammaln

        half = (self.df[..., None] + self.residuals.shape[-1]) / 2
        whole = (self.df + np.vecdot(self.residuals, self.residuals))[..., None]
        constant = (
            gammaln(half) - gammaln(half - count / 2) - count / 2 * np.log(math.pi * (whole - distance))
        )
        return np.asarray(common + constant + half * np.log1p(-distance / whole))

    def of_elements(self) -> Floats:
        diagonal = np.einsum("...ij,...ij->...j", self.factor, self.factor)
        pulls = (self.residuals[..., None, :] @ self.factor)[..., 0, :]
        return self.log_density(1, np.log(diagonal), pulls**2 / diagonal, self.log_slopes)

    def of_part(self, part: Indices) -> Floats:
        columns = self.factor[..., part]
        root, pulls = np.linalg.cholesky(columns.mT @ columns), columns.mT @ self.residuals[..., None]
        log_determinant = 2 * np.log(root.diagonal(0, -2, -1)).sum(-1, keepdims=True)
        distance = np.square(np.linalg.solve(root, pulls)).sum(-2)
        log_slope = self.log_slopes[..., part].sum(-1, keepdims=True)
        return self.log_density(len(part), log_determinant, distance, log_slope)[..., 0]


class Vectors:
    """A response under `MvNormal` or `MvStudentT` that is one vector, or that has gaps."""

    def __init__(self, model: CheckedModel, site: SampleSite, distribution: Named) -> None:
        self.model, self.site, self.distribution = model, site, distribution
        self.length = model.evaluator.integer(distribution.shape[0])
        self.places = places(model.evaluator, site).reshape(-1, self.length)  # a row for each vector
        has_gaps = site.variable.role == "parameter"
        values = model.data[site.variable.name] if has_gaps else model.evaluator.array(site.variable.symbol)
        self.is_present = ~np.isnan(values.flat[self.places])

    @classmethod
    def of(cls, model: CheckedModel, name: str) -> Vectors | None:
        site, *others = (site for site in model.likelihoods if site.variable.name == name)
        inner = site.distribution.inner if isinstance(site.distribution, Changed) else site.distribution
        if others or not (isinstance(inner, Named) and inner.name in ("MvNormal", "MvStudentT")):
            return None
        is_one = model.evaluator.grid(site.rows).size == 1 and site.weight == 1 and not site.structure
        return cls(model, site, inner) if is_one or site.variable.role == "parameter" else None

    @property
    def is_one(self) -> bool:
        return len(self.places) == 1

    @property
    def observations(self) -> Indices:
        """The places of one vector's elements, or else those at which the vectors begin."""
        return np.sort(self.places[self.is_present] if self.is_one else self.places[self._has_values, 0])

    @property
    def _has_values(self) -> Any:
        return self.is_present.any(1)

    def log_likelihood(self, draws: Draws) -> Floats:
        """Of each of the `observations`."""
        if self.is_one:
            order = np.flatnonzero(self.is_present)[np.argsort(self.places[self.is_present])]
            return self._over(draws, lambda whitened: whitened.of_elements()[:, 0, order])
        order = np.flatnonzero(self._has_values)[np.argsort(self.places[self._has_values, 0])]
        patterns, kinds = np.unique(self.is_present[order], axis=0, return_inverse=True)

        def of_vectors(whitened: Whitened) -> Floats:
            found = np.empty((len(whitened.residuals), len(order)))
            for kind, pattern in enumerate(patterns):
                alike = Whitened(*(values[:, order[kinds == kind]] for values in whitened))
                found[:, kinds == kind] = alike.of_part(np.flatnonzero(pattern))
            return found

        return self._over(draws, of_vectors)

    def log_likelihood_of_groups(self, draws: Draws, groups: Indices, count: int) -> Floats:
        """`groups` has the number of each element's group, in the shape of the response."""
        found = np.zeros((*draws.samples, count))
        if not self.is_one:
            np.add.at(found.T, groups.flat[self.observations], self.log_likelihood(draws).T)
            return found
        own = np.where(self.is_present[0], groups.flat[self.places[0]], -1)
        parts = {group: np.flatnonzero(own == group) for group in np.unique(own[own >= 0]).tolist()}
        found[..., list(parts)] = self._over(draws, lambda w: np.hstack(list(map(w.of_part, parts.values()))))
        return found

    def _over(self, draws: Draws, compute: Callable[[Whitened], Floats]) -> Floats:
        workspace, unknowns, vectors = Workspace(self.model.evaluator), draws.unknowns, len(self.places)
        wanted, evaluator = self._arrays(workspace), workspace.evaluator
        arrays = CompiledArrays(evaluator, wanted, unknowns.keys())

        def block(some: slice) -> dict[str, Floats]:
            given = arrays({array: unknowns[array][some] for array in arrays.reads}, some.stop - some.start)
            roots, offsets, log_slopes, df = (given[array] for array in wanted)
            factor = _inverse(np.tril(roots.reshape(-1, vectors, self.length, self.length)))
            residuals = (factor @ offsets.reshape(-1, vectors, self.length, 1))[..., 0]
            whitened = Whitened(
                factor, residuals, log_slopes.reshape(residuals.shape), df.reshape(-1, vectors)
            )
            return {"": compute(whitened)}

        stage = f"Log likelihood of {self.site.variable.name}"
        found = over_draws(block, draws.count, stride_for(draws.count, arrays.width), stage)[""]
        return found.reshape(*draws.samples, found.shape[1])

    def _arrays(self, workspace: Workspace) -> list[Symbol]:
        """For each vector: the Cholesky factor, y - mean, the log slopes, and the degrees of freedom."""
        site, (*df, centre, matrix), outer = self.site, self.distribution.arguments, self.site.distribution
        values, log_slopes = site.along_event(site.element), site.along_event(S.Zero)
        if isinstance(outer, Changed):
            values, log_slopes = values.map(outer.mapped), values.map(outer.log_slope)
        grid = workspace.evaluator.grid(site.rows)
        numbers = new_index("vector")
        loops, at = workspace.listing(
            grid.with_values({numbers: 1.0 + np.arange(grid.size).reshape(grid.shape)})
        )

        def stored(array: Array) -> Symbol:
            inner = [Loop(new_index("k"), S.One, S(self.length)) for _ in array.shape]
            indices, symbol = [loop.symbol for loop in inner], workspace.temporary([grid.size, *array.shape])
            body: Expr = array.at(*indices).xreplace(at)
            workspace.evaluator.define(Step(symbol, (at[numbers], *indices), Rows((*loops, *inner)), body))
            return symbol

        offsets = Array(values.shape, lambda k: values.at(k) - centre.at(k))
        return list(map(stored, [Cholesky.of(matrix), offsets, log_slopes, scalar(df[0] if df else oo)]))


def _inverse(lower: NDArray[np.float64]) -> Floats:
    if lower.shape[-1] < LONG:
        return np.asarray(np.linalg.inv(lower))
    from scipy.linalg.lapack import dtrtri

    matrices = lower.reshape(-1, *lower.shape[-2:])
    return np.reshape([dtrtri(matrix.T)[0].T for matrix in matrices], lower.shape)
