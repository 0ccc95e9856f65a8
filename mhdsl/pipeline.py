"""The passes from a checked model to machine code, in order. `mhdsl derive --stage NAME` prints any of them.

Before them, `syntax` parses the text, `data` binds the data, and `model` checks the two together.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from mhdsl.analysis.independence import independent_parts, unproved_parts
from mhdsl.analysis.outline import Outline
from mhdsl.model.checked import CheckedModel
from mhdsl.passes.collapse import collapse
from mhdsl.passes.domains import check_domains
from mhdsl.passes.flatten import Program, flatten
from mhdsl.passes.inline import inline
from mhdsl.passes.integrate import integrate, integrate_crossed, with_drawn_states
from mhdsl.passes.joint import Joint, reparameterise
from mhdsl.passes.latent import integrate_together
from mhdsl.passes.lower import lower, order
from mhdsl.passes.marginalise import marginalise
from mhdsl.passes.rearrange import rearrange
from mhdsl.passes.recentre import recentre
from mhdsl.passes.structure import use_structure

if TYPE_CHECKING:  # `codegen` is slow to import, and `derive` does not need it
    from mhdsl.codegen.compiled import CompiledModel, Module

# What each stage leaves, by the stage's name on the command line.
STAGES = {
    "check": "checked",
    "reparameterise": "reparameterised",
    "rearrange": "rearranged",
    "integrate": "integrated",
    "recentre": "recentred",
    "inline": "inlined",
    "marginalise": "marginalised",
    "domains": "guarded",
    "flatten": "flattened",
    "collapse": "collapsed",
    "structure": "structured",
    "lower": "lowered",
    "schedule": "scheduled",
    "differentiate": "differentiated",
}


@dataclass(frozen=True, eq=False)
class Pipeline:
    """Each pass runs when its result is first needed."""

    checked: CheckedModel
    jacobians: bool = True  # without them, the density is that of the variables as written
    # Given the pipeline that keeps every coordinate, this one integrates Gaussian effects out of it.
    printed: Pipeline | None = None

    @cached_property
    def reparameterised(self) -> Joint:
        """Unconstrained coordinates for every parameter, and the log density as a list of terms."""
        return self.printed.reparameterised if self.printed else reparameterise(self.checked, self.jacobians)

    @cached_property
    def rearranged(self) -> Joint:
        """Probabilities and densities take forms that neither cancel nor underflow."""
        return self.printed.rearranged if self.printed else rearrange(self.reparameterised)

    @cached_property
    def integrated(self) -> Joint:
        """Gaussian effects are integrated out, but only for sampling: see `sampled`, below."""
        if not self.printed:
            return self.rearranged
        joint = self.printed._not_recentred
        if not self.checked.functions or self.checked.dataset is None:
            return integrate_crossed(integrate_together(integrate(joint)))
        from mhdsl.passes.defer import defer, many_coefficients
        from mhdsl.passes.processes import integrate_processes

        joint = integrate(integrate_processes(joint))
        return defer(integrate_crossed(integrate_together(joint, first=many_coefficients(joint))))

    @cached_property
    def recentred(self) -> Joint:
        """Location-scale priors get coordinates that warm-up can move between centred and non-centred."""
        return recentre(self.integrated) if self.jacobians else self.integrated

    @cached_property
    def inlined(self) -> Joint:
        """Transforms and named expressions go into the terms, so that log(exp(u)) cancels."""
        return self._not_recentred if self.recentred is self.integrated else inline(self.recentred)

    @cached_property
    def marginalised(self) -> Joint:
        """Finite discrete unknowns are summed out."""
        return with_drawn_states(marginalise(self.inlined))

    @cached_property
    def guarded(self) -> Joint:
        """Values outside a domain, which give a density of zero, are told apart from failed arithmetic."""
        return check_domains(self.marginalised)

    @cached_property
    def flattened(self) -> Program:
        """From here on the data is needed. Every loop runs from 1 to a known length, and unused steps go."""
        return flatten(self.guarded, self.outline.shown)

    @cached_property
    def collapsed(self) -> Program:
        """Rows are replaced by their sums, by counts of distinct rows, or by a QR factor."""
        return collapse(self.flattened)

    @cached_property
    def structured(self) -> Program:
        """Symmetric and Kronecker covariances, sparse products and crossed rows get cheaper forms."""
        return use_structure(self.collapsed)

    @cached_property
    def lowered(self) -> Program:
        """What depends on data alone is computed now, and what does not change with the row is hoisted."""
        return lower(self.structured)

    @cached_property
    def scheduled(self) -> Program:
        """Each step comes after those that it reads, and the steps of a recurrence form a scan."""
        return order(self.lowered)

    @cached_property
    def differentiated(self) -> Module:
        """Python loops for the density, and for its gradient in reverse."""
        from mhdsl.codegen.module import generate

        return generate(self.scheduled, self.marginalised)

    def begin_compiling(self) -> None:
        """LLVM works in a thread, so that what is imported or analysed next costs no time."""
        from mhdsl.machine.kernels import begin_compiling

        begin_compiling(self.differentiated.source, self.differentiated.functions)

    @cached_property
    def compiled(self) -> CompiledModel:
        """Machine code, and starting points."""
        self.begin_compiling()
        from mhdsl.codegen.build import build

        recentred, coordinates = self.marginalised.recentred, self.outline.coordinates
        parts = independent_parts(coordinates)
        if len(parts) > 1 or not recentred:  # a hierarchy is seldom log-concave, and trying takes time
            parts = unproved_parts(coordinates, parts, self.textbook)
        return build(self.differentiated, self.outline, recentred, parts)

    # What the page, the analyses and a fit read.

    @cached_property
    def joint(self) -> Joint:
        """The density in the coordinates that `derive` prints, before recentring."""
        if self.recentred is self.integrated:
            return self.marginalised
        return marginalise(self._not_recentred)

    @cached_property
    def _not_recentred(self) -> Joint:
        return inline(self.integrated)

    @cached_property
    def textbook(self) -> Joint:
        """The same density with its formulas as they are written, which the analyses read."""
        if self.printed or self.rearranged is self.reparameterised:
            return self.joint
        return marginalise(inline(self.reparameterised))

    @cached_property
    def outline(self) -> Outline:
        """The names and shapes of what a fit will hold."""
        if self.printed:
            noise = sum(math.prod(self.marginalised.evaluator.shape(a)) for a in self.marginalised.noise)
            return self.printed.outline.sampled_as(self.joint, noise)
        return Outline(self.joint)

    @cached_property
    def sampled(self) -> Pipeline:
        """The passes that give the density on which the chains run by default."""
        reduced = Pipeline(self.checked, printed=self)
        return reduced if reduced.integrated.integrated else self
