"""The shape, far out, of a log density whose terms each read one linear combination a·x.

Such a term either has a slope with limits at both ends, or falls ever faster towards one: a *wall*. With
finite slopes it is, far out, the least of some linear functions, and so is a negated log Σ exp.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from mhdsl.analysis.summands import Summand
from mhdsl.analysis.tails import growth
from mhdsl.analysis.tails.elliptical import as_elliptical, weighted_growth
from mhdsl.analysis.tails.forms import NEGLIGIBLE, Forms, spectrum
from mhdsl.analysis.tails.growth import SERIES
from mhdsl.analysis.tails.verdict import Unsettled
from mhdsl.sampling.target import Floats


@dataclass
class Shape:
    """As t → ∞, log π(t d) / t → linear·d + Σ min_j (pieces[j]·d), or -∞ if any wall has wall·d > 0."""

    linear: Floats
    pieces: list[Floats] = field(default_factory=list)  # each (rows, options, coordinates)
    walls: list[Floats] = field(default_factory=list)  # each (rows, coordinates)
    steep_walls: list[Floats] = field(default_factory=list)  # those that outgrow any quadratic
    is_quadratic: bool = True  # every wall falls like a square
    has_saddle: bool = False  # a quadratic part rises in some direction
    has_upward_hinge: bool = False  # then `pieces` do not give the limit, though the slope is still bounded
    flaws: set[str] = field(default_factory=set)


class ShapeReader:
    def __init__(self, forms: Forms, summands: list[Summand]) -> None:
        self.forms, self.structure = forms, forms.structure
        self.shape = Shape(np.zeros(forms.dimension))
        self._linear_size = np.zeros(forms.dimension)
        self._hinges: list[tuple[Floats, Floats]] = []  # unit rows a, and w: the term is like w max(a·x, 0)
        squares = [summand for summand in summands if self.structure.degree(summand.atom) == 2]
        are_plain = all(s.atom.is_Pow and self.structure.range(s.weight, s.rows).high <= 0 for s in squares)
        if not are_plain:
            self._read_quadratic(squares)
        for summand in summands:
            if are_plain or summand not in squares:
                self._read(summand)
        self._gather_hinges()
        self.shape.linear[np.abs(self.shape.linear) < NEGLIGIBLE * self._linear_size] = 0.0

    def _read(self, summand: Summand) -> None:
        rows, weight, atom = summand
        weights = self.structure.values(weight, rows)
        if self.structure.degree(atom) == 1:
            self._add_linear(weights, self.forms.affine(atom, rows).matrix)
        elif not (
            self._read_ridge(summand) or self._read_options(summand, weights) or self._read_round(summand)
        ):
            raise Unsettled("A term depends on more than one linear combination or quadratic form.")
        self.shape.flaws |= self.structure.flaws(atom, rows)

    def _add_linear(self, weights: Floats, matrix: Floats) -> None:
        self.shape.linear += weights @ matrix
        self._linear_size += np.abs(weights) @ np.abs(matrix)

    def _read_quadratic(self, squares: list[Summand]) -> None:
        parts = [self.forms.quadratic(weight * atom, rows, summed=True) for rows, weight, atom in squares]
        linear = np.concatenate([part.linear for part in parts])
        self._add_linear(np.ones(len(linear)), linear)
        signs, axes = spectrum(np.sum([part.matrix[0] for part in parts], axis=0))
        self.shape.walls += [axes[signs < 0], -axes[signs < 0]]
        self.shape.has_saddle = bool((signs > 0).any())

    def _read_ridge(self, summand: Summand) -> bool:
        leaves = self.forms.leaves(summand.atom, 1)
        if not leaves:
            return False
        forms = {leaf: self.forms.affine(leaf, summand.rows) for leaf in leaves}
        matrices = np.stack([form.matrix for form in forms.values()])
        sizes = np.abs(matrices).max(axis=2)
        longest = matrices[sizes.argmax(axis=0), np.arange(sizes.shape[1])]
        peaks = np.abs(longest).argmax(axis=1)[:, None]
        axes = np.nan_to_num(longest / np.take_along_axis(longest, peaks, axis=1))
        rates = np.take_along_axis(matrices, peaks[None], axis=2)
        if (np.abs(matrices - rates * axes) > NEGLIGIBLE * np.abs(matrices)).any():
            return False
        ends = []
        for sign in (1, -1):
            lines = {
                leaf: growth.line(form.offset, sign * rate[:, 0])
                for (leaf, form), rate in zip(forms.items(), rates, strict=True)
            }
            series = weighted_growth(self.forms, summand, lines)[..., SERIES]
            slope = np.where(series[:, 0] == 0, series[:, 1], series[:, 0] * np.inf)
            if not (slope < np.inf).all():
                raise Unsettled("A term rises ever faster, or has a slope with no known limit.")
            self.shape.walls.append(sign * axes[slope == -np.inf])
            self.shape.steep_walls.append(sign * axes[series[:, 0] == -np.inf])
            self.shape.is_quadratic &= bool((np.isfinite(series[:, 0]) & (series[:, 1] != -np.inf)).all())
            ends.append(slope)
        # Beyond a wall any finite slope will do, and the one that continues the other side's leaves no hinge.
        up, down = ends
        up, down = np.where(np.isinf(up), -down, up), np.where(np.isinf(down), -up, down)
        up, down = (np.where(np.isinf(slope), 0.0, slope) for slope in (up, down))
        self._add_linear(-down, axes)
        self._hinges.append((axes[up + down != 0], (up + down)[up + down != 0]))
        return True

    def _read_options(self, summand: Summand, weights: Floats) -> bool:
        """A negated log Σ exp of affine forms, or a mixture of normals."""
        rows = summand.rows
        options = self.forms.options(summand.atom, rows)
        degree = max(map(self.structure.degree, options))
        if degree == 1 and (weights <= 0).all():
            matrices = np.stack([self.forms.affine(option, rows).matrix for option in options], axis=1)
            self.shape.pieces.append(weights[:, None, None] * matrices)
            return True
        is_mixture = degree == 2 and len(options) > 1 and (weights >= 0).all()
        if is_mixture and all((spectrum(self.forms.quadratic(o, rows).matrix)[0] < 0).all() for o in options):
            self._enclose(self.shape.walls)
            return True
        return False

    def _read_round(self, summand: Summand) -> bool:
        term = as_elliptical(self.forms, summand)
        if term is None:
            return False
        square, slope = term.series[:, :2].T
        is_level, is_wall = (square == 0) & (slope == 0), (square < 0) | ((square == 0) & (slope == -np.inf))
        if not (is_level | (is_wall & term.is_definite)).all():
            return False
        self.shape.is_quadratic &= bool((np.isfinite(square) & (slope != -np.inf)).all())
        for walls, is_one in ((self.shape.walls, is_wall), (self.shape.steep_walls, square == -np.inf)):
            if is_one.any():
                self._enclose(walls)
        return True

    def _enclose(self, walls: list[Floats]) -> None:
        walls += [np.eye(self.forms.dimension), -np.eye(self.forms.dimension)]

    def _gather_hinges(self) -> None:
        """Parallel hinges add, as a Beta's and its Jacobian's do."""
        if self._hinges:
            axes, weights = (np.concatenate(part) for part in zip(*self._hinges, strict=True))
            mantissas, exponents = np.frexp(axes)
            keys = np.ldexp(mantissas.round(13), exponents) + 0.0
            _, first, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
            sums, sizes = (np.bincount(groups.ravel(), w, len(first)) for w in (weights, np.abs(weights)))
            kept = np.abs(sums) > NEGLIGIBLE * sizes
            axes, sums = axes[first[kept]], sums[kept]
            self.shape.has_upward_hinge = bool((sums > 0).any())
            self.shape.pieces.append(np.stack((np.zeros_like(axes), sums[:, None] * axes), axis=1))
