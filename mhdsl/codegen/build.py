"""From a generated module to a compiled model: machine code, starting points, and what a fit will ask."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from sympy import Symbol

from mhdsl.analysis.outline import Outline, notes_on
from mhdsl.analysis.samplable import is_samplable
from mhdsl.analysis.tails.moments import missing_moments
from mhdsl.codegen.compiled import CompiledModel, Module
from mhdsl.codegen.starts import Starts
from mhdsl.machine.kernels import cached_module
from mhdsl.passes.joint import Joint, Recentred
from mhdsl.sampling.evaluate import densities
from mhdsl.sampling.explore.constraints import has_hard_constraints
from mhdsl.sampling.target import Floats, Indices


def build(
    module: Module, outline: Outline, recentred: Sequence[Recentred], parts: Sequence[Indices]
) -> CompiledModel:
    joint, coordinates = outline.joint, outline.coordinates
    integers = sum(len(places) for block, places in coordinates.places.items() if block.integer)
    compiled = CompiledModel(
        module,
        dimension=coordinates.size - integers,
        integers=integers,
        noise=outline.noise,
        quantities=outline.quantities,
        notes=notes_on(joint),
        missing_moments=missing_moments(joint.model),
        has_mixture=outline.has_mixture,
        is_samplable=is_samplable(joint),
        parts=tuple(parts),
        mixed=coordinates.mixed,
        indicators=coordinates.indicators,
        starts=np.empty((0, coordinates.size)),
        code=cached_module(module.source, module.functions),  # last, since LLVM has been working meanwhile
    )
    target = compiled.target()

    def constrain(positions: Floats) -> dict[Symbol, Floats]:
        return outline.parameters(compiled.shown(target, module.settings, positions), len(positions))

    from_printed = module.refit.bound_to(target).from_printed if module.refit else np.asarray
    maker = Starts(coordinates, {prior.block.site for prior in recentred}, constrain, from_printed)
    starts = maker.dispersed()
    constrained = _has_bounds(joint) or has_hard_constraints(replace(target, starts=starts))
    suggested = maker.at_components(starts)
    compiled = replace(compiled, starts=starts, mode_starts=suggested, has_hard_constraints=constrained)
    if not (joint.summed and coordinates.size):
        return compiled

    from mhdsl.codegen import components

    # Near 0, so that no start is so wild as to overflow, and weights are about equal.
    mild = np.where(np.isin(np.arange(target.size), compiled.mixed), np.tanh(starts) / 2, starts)
    printed = partial(densities, target, np.zeros_like(module.settings))
    labels = components.exchangeable(coordinates, constrain(mild[: components.TRIALS]), printed)
    clustered = components.at_clusters(
        coordinates, constrain(mild[: components.CLUSTERINGS]), maker.generator
    )
    if len(clustered):
        clustered = maker.changed(mild[: len(clustered)], clustered)
        suggested = clustered if suggested is None else np.concatenate((clustered, suggested))
    neighbours = tuple(components.neighbours(coordinates))
    return replace(compiled, mode_starts=suggested, label_axes=labels, neighbours=neighbours)


def _has_bounds(joint: Joint) -> bool:
    """Whether continuous coordinates have ends that no transform removes."""
    continuous = {block.coordinate for block in joint.blocks if not block.integer}
    bounds = (term.body for term in joint.terms if term.kind == "support")
    return not continuous.isdisjoint(joint.ancestors(bounds))
