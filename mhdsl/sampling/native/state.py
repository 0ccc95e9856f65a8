"""The structures that all compiled code shares. Each kernel declares its own beside itself."""

from __future__ import annotations

from mhdsl.sampling.native.layout import Bits, Doubles, Integers, Struct, struct

# In the order in which they are stored. The first three always are; the rest only if they can vary.
STATISTICS = "lp", "acceptance_rate", "n_invalid", "diverging", "n_steps", "step_size", "energy", "tree_depth"
ALWAYS_STORED = 3
FROZEN, DIMINISHING, WARMING, SEARCHING = range(4)  # how step sizes adapt


@struct
class Random(Struct):
    """The four words of xoshiro256++."""

    a: Bits
    b: Bits
    c: Bits
    d: Bits


@struct
class Model(Struct):
    density: int  # the address of the target's function
    data: Doubles
    settings: Doubles
    scratch: Doubles
    scratch_size: int
    size: int
    dimension: int
    has_hard_constraints: int


@struct
class Metric(Struct):
    """Coordinates = center + diag(scale) M whitened. M is dense, or I + basisᵀ diag(stretch) basis."""

    count: int
    coordinates: Integers
    is_leading: int  # they are the first `count`
    is_dense: int
    rank: int
    center: Doubles
    scale: Doubles
    basis: Doubles
    # M, its transpose and its inverse: each by columns if it is dense, and otherwise by its stretches.
    forward: Doubles
    transposed: Doubles
    inverse: Doubles


@struct
class Point(Struct):
    position: Doubles
    gradient: Doubles  # follows the position in memory
    log_density: float
    known: int  # the mode in which it was evaluated; 0 if it was not


@struct
class StepSize(Struct):
    size: float
    smallest: float
    largest: float
    target_acceptance: float
    updates: float
    reversals: float  # of the error's sign
    last_error: float
    mean_log: float  # of the sizes so far, the later ones weighing more


@struct
class Chain(Struct):
    random: Random
    model: Model
    current: Point
    candidate: Point
    work: Doubles  # a vector, for the metric
    stop: Integers  # set by another thread
    adaptation: int
    moves: Integers  # for each block, the addresses of its kernel's function, its state and its metric
    move_count: int

    # Of the draw in progress.
    acceptance: float  # of the last block
    invalid: int
    diverging: int
    evaluations: int
    step_size: float
    energy: float
    depth: int
