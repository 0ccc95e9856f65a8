"""The structures that compiled moves read and write."""

from __future__ import annotations

from mhdsl.sampling.native.layout import Bits, Doubles, Integers, Struct, struct

# The statistics of a draw, in the order in which they are stored.
STATISTICS = (
    "lp",
    "acceptance_rate",
    "diverging",
    "n_steps",
    "n_invalid",
    "step_size",
    "energy",
    "tree_depth",
)
MAX_DEPTH = 10
WORK_VECTORS = 2 * MAX_DEPTH + 4
# A dial is an adapted step: its size, how often its error has changed sign, and the last error.
DIAL = 3
SPIKE = 3  # numbers: its centre, its width (0 if there is none), and the sd of log distances proposed from it
FROZEN, WARMING, DIMINISHING = range(3)
CLAIM_DEGREES = 8.0  # of freedom, of the Student t with which a mode claims a position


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
    size: int
    dimension: int
    has_walls: int


@struct
class Map(Struct):
    """A frame: position = center + A whitened, for the coordinates that the kernel moves."""

    dense: int
    rank: int
    center: Doubles
    scale: Doubles  # if not dense, A = diag(scale) (I + basisᵀ diag(stretch) basis)
    basis: Doubles
    stretch: Doubles
    rows: Doubles  # if dense, A by rows and by columns
    columns: Doubles


@struct
class Point(Struct):
    """The four vectors are adjacent, in this order."""

    whitened: Doubles
    force: Doubles  # the gradient with respect to `whitened`
    position: Doubles
    gradient: Doubles
    density: float  # its logarithm
    known: int  # the mode in which it was evaluated; 0 if it was not


@struct
class Modes(Struct):
    """A dense frame for each mode, one after another, and last the frame of the tempering ladder."""

    count: int
    move: int  # the address of the kernel that runs within a mode
    centers: Doubles
    rows: Doubles
    columns: Doubles
    inverses: Doubles  # by columns
    log_volumes: Doubles
    shares: Doubles


@struct
class Ladder(Struct):
    """Replicas that sample target^coldness reference^(1 - coldness); rung 0 is the chain itself."""

    rungs: int
    coldness: Doubles
    center: Doubles  # of the normal reference: whitened coordinates, then held ones
    spread: Doubles
    replicas: Doubles  # for each rung, those coordinates and then the log density
    dials: Doubles


@struct
class Chain(Struct):
    random: Random
    model: Model
    frame: Map
    current: Point
    candidate: Point
    spare: Point
    pick: Point
    modes: Modes
    ladder: Ladder

    free: int  # how many coordinates the kernel moves; the others are held
    order: Integers  # the free coordinates, then those of each user's proposal, then the swept ones
    permuted: int  # whether that differs from their own order
    proposals: Integers  # for each user's proposal, its address and its number of coordinates
    proposal_count: int
    swept: int  # how many take steps one at a time: integers, and coordinates with walls or jumps
    work: Doubles  # WORK_VECTORS of the model's size, for the move in progress
    mapping: Doubles  # two more, for the frame
    stop: Integers  # set by another thread

    moves: Integers  # addresses, called in turn
    move_count: int
    thin: int
    adaptation: int
    transitions: int  # made under diminishing adaptation
    dial: Doubles
    aim: float  # the acceptance rate that adaptation seeks
    smallest_step: float
    largest_step: float
    length: float  # of a trajectory, on average
    jitter: float  # of that length, as a fraction
    max_depth: int
    coordinate_dials: Doubles
    ranges: Doubles  # for each integer, the lowest start and how far above it the highest is
    followers: Doubles  # for each swept coordinate, how the whitened ones move with it
    has_followers: int
    spikes: Doubles  # one for each swept coordinate
    partners: Doubles  # for each pair of those that have spikes, how the second may move with the first
    iterations: int  # that the optimiser may take
    tolerance: float  # a smaller rise in the log density ends its climb

    acceptance: float
    diverging: int
    evaluations: int
    invalid: int
    energy: float
    depth: int

    row: int  # the next draw
    last_row: int
    positions: Doubles
    gradients: Doubles
    keeps_gradients: int
    statistics: Doubles
    statistics_stride: int


@struct
class Batch(Struct):
    """Positions to evaluate, and where the results go."""

    model: Model
    mode: int
    row: int  # the next
    rows: int
    positions: Doubles
    densities: Doubles
    gradient: Doubles
    source: Doubles  # `width` numbers are copied from here to `results` after each call
    width: int
    results: Doubles
