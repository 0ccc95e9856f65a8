"""The state of a Matérn process of one input, given that at a point on its left, and perhaps on its right.

At smoothness s - 1/2, white noise passes through s filters in turn: y₀' = -y₀ + noise and yᵢ' = -yᵢ + yᵢ₋₁,
in units of reach / √(2s - 1). The process is the last. Over a gap u the state y moves to Normal(A y, Q), with

    A[i, j] = e⁻ᵘ uⁱ⁻ʲ / (i - j)!        Q[i, j] ∝ C(i + j, i) P(i + j + 1, 2u) / 2ⁱ⁺ʲ

where P is the incomplete gamma function. Nothing cancels in these, so they hold for nearly equal inputs too.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations_with_replacement
from math import comb, factorial
from typing import NamedTuple

from sympy import Add, Expr, Matrix, Rational, S, exp, eye, sqrt, zeros

from mhdsl.functions import Expm1
from mhdsl.functions.incomplete import FifthArrival

Store = Callable[[str, Expr], Expr]  # puts a value in an array with this stem, and gives the read of it


class Link(NamedTuple):
    """The state is Σ weight × neighbour's state + spread × z, for independent z. The spread is triangular."""

    weights: tuple[Matrix, ...]
    spread: Matrix


class Filters:
    def __init__(self, size: int, store: Store) -> None:
        self.size, self.store = size, store

    def onward(self, gap: Expr) -> Link:
        transition, covariance = self._move(gap, 1, "AQ")
        return Link((transition,), self._cholesky("L", covariance))

    def bridge(self, left_gap: Expr, right_gap: Expr) -> Link:
        """The mean comes from covariances, and the spread from precisions, so that neither cancels.

        With (A, Q) from the left and (B, R) on to the right, the right state has the weight
        G = Q Bᵀ (B Q Bᵀ + R)⁻¹, and the left one (I - G B) A. The precision is Q⁻¹ + Bᵀ R⁻¹ B.
        """
        (a, q), (b, r) = self._move(left_gap, 1, "AQ"), self._move(right_gap, 2, "BR")
        shared = self._stored("C", b * q)
        across = self._whitening("SU", shared * b.T + r)
        gain = self._stored("G", self._stored("H", across * shared).T * across)
        from_left, from_right = self._whitening("LV", q), self._stored("D", self._whitening("MW", r) * b)
        spread = self._whitening("KT", from_left.T * from_left + from_right.T * from_right).T
        return Link((self._stored("F", (eye(self.size) - gain * b) * a), gain), spread)

    def _move(self, gap: Expr, side: int, stems: str) -> tuple[Matrix, Matrix]:
        """A and Q, with the process at a variance of 1."""
        size, last, u = self.size, self.size - 1, self.store(f"u{side}", gap)
        decay = self.store(f"e{side}", exp(-u))
        top = self.store(f"P{side}", FifthArrival(2 * u)) if last else S.Zero

        def covariance(i: int, j: int) -> Expr:
            arrivals = Add(*((2 * u) ** n / factorial(n) for n in range(i + j + 1, 5)))
            share = top + decay**2 * arrivals if last else -Expm1(-2 * u)
            return Rational(comb(i + j, i) * 4**last, comb(2 * last, last) * 2 ** (i + j)) * share

        transition = Matrix(size, size, lambda i, j: decay * u ** (i - j) / factorial(i - j) if j <= i else 0)
        return self._stored(stems[0], transition), self._stored(stems[1], Matrix(size, size, covariance))

    def _stored(self, stem: str, matrix: Matrix) -> Matrix:
        reads: dict[Expr, Expr] = {S.Zero: S.Zero}
        for (i, j), entry in matrix.todok().items():
            if entry not in reads:
                reads[entry] = self.store(f"{stem}{i + 1}{j + 1}", entry)
        return matrix.applyfunc(reads.__getitem__)

    def _cholesky(self, stem: str, matrix: Matrix) -> Matrix:
        lower = zeros(self.size)
        for j, i in combinations_with_replacement(range(self.size), 2):
            rest = matrix[i, j] - lower[i, :].dot(lower[j, :])
            lower[i, j] = self.store(f"{stem}{i + 1}{j + 1}", sqrt(rest) if i == j else rest / lower[j, j])
        return lower

    def _whitening(self, stems: str, matrix: Matrix) -> Matrix:
        """The inverse of the Cholesky factor."""
        lower, inverse = self._cholesky(stems[0], matrix), zeros(self.size)
        for j, i in combinations_with_replacement(range(self.size), 2):
            rest = int(i == j) - lower[i, :].dot(inverse[:, j])
            inverse[i, j] = self.store(f"{stems[1]}{i + 1}{j + 1}", rest / lower[i, i])
        return inverse
