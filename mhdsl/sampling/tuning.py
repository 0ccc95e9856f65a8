"""The sampler's tuning constants, each with its reason. They change how fast a run is, never what it samples.

Costs are in nanoseconds as counted from a model's code. No clock steers a run, so a seed fixes its result.
"""

# Shared
STEP_OVERHEAD = 60  # what a step costs besides the density
MOST_NUMBERS = 1 << 20  # in an array of warm-up draws or of probes, so that memory stays small
REAL_SHARE = 0.01  # of the mass: less would hardly move an estimate
NEGLIGIBLE_DROP = 15.0  # in log density, plus 2 for each coordinate: typical draws differ by far less
RIVAL_DROP = 5.0  # in log density: a place that is no further below the best may hold real mass
EVEN_SHARE = 0.15  # of proposals ignore what warm-up has learnt, in case that is wrong
T_DEGREES = 6  # a t with fewer has heavy tails; one with these is a safe stand-in for a normal. Even

# Step sizes
FIRST_GAIN = 1.5  # crosses an order of magnitude in a few steps
REVERSALS_TO_HALVE = 4  # the gain, which falls only once the step hovers around the right size
DRIFT = 10.0  # the factor by which diminishing adaptation may change a step: its proof needs a bound
CAUTION = 4  # divergences divide the rejection rate by this, which about halves the step

# Gradient kernels
HMC_ACCEPTANCE = 0.88  # above the optimum of 0.65: a rejection repeats a nearly independent draw
NUTS_ACCEPTANCE = 0.8  # Stan's
FIRST_ANGLE = 0.6  # of a step: stable in a metric that is somewhat off
TURN = 2.0  # a little over a quarter: draws are slightly antithetic, and their squares still mix well
JITTER = 0.3  # keeps a trajectory's length from resonating with the target
ENERGY_RANGE = 4.0  # a trajectory whose energy varies by more would almost surely be rejected
REFINEMENT, MOST_REFINEMENTS = 3, 4  # it is tried again with shorter steps, down to 1/81 for a funnel's neck
MOST_LEAPFROGS = 256  # bounds the cost of a transition whose step has collapsed
MAX_DEPTH, DIVERGENCE = 10, 1000.0  # of a NUTS tree, and the energy error that ends one: Stan's
EARLY_DEPTH = 6  # until the metric fits, deep trees would be wasted
WELL_FITTED = 2.0  # the slowest coordinate's sd in the metric: below it, HMC does the rest of warm-up
LONGEST_FOR_HMC = 8.0  # the same: beyond it, NUTS copes better

# Kernels with no gradient
MOST_FOR_WALKS = 16  # coordinates; beyond them a gradient helps even with hard constraints
CHEAP_DENSITY = 200  # chains that take turns at a costlier one would only share the cache
SLOWEST_PACE = 200  # steps of a walk that count as one draw, so that warm-up stays short in many dimensions
GIBBS_PACE = 4  # single steps that make a fairly new draw
GIBBS_ACCEPTANCE = 0.4  # near the optimum in one dimension
LONG_STEP_RATE = 0.35  # untuned steps cross gaps in a support, and most steps should still be tuned ones
FEW_VALUES = 6  # an integer with no more is probably a category
MOST_FOLLOWED = 16  # Gibbs coordinates: warm-up has too few draws to regress on more
POWER_ITERATIONS = 8  # find a factor that integers share, if it stands out
RIDGE_SDS = 3.0  # in the longest step that they take together, since warm-up sees too little of a ridge
RIDGE_RANGE = 3.0  # of the log of that step's length: a ridge of counts widens as they grow
SMALLEST_COUPLING = 0.3  # of a coordinate's variance: following a weaker tie only adds noise

# Switched coordinates
SPIKE_CONTRAST = 20.0  # of a prior's reach to its spike's width; with less, a gradient kernel is quicker
SPIKE_EDGE = 4.0  # widths, beyond which a point belongs to the slab
LONGEST_NEWTON = 1.5  # sds: a longer step is worth a second gradient, to check the curvature
SMALLEST_TIE = 0.1  # a correlation: a weaker one hardly changes where a jump should land
MOST_FOR_SWITCHES = 4 * MOST_NUMBERS  # switches times coordinates: a longer sweep is beyond the budget

# The metric
FIRST_REFIT = 50  # fairly new draws before diminishing adaptation first fits it: fewer are mostly noise
FEWEST_TO_FIT = 12  # draws; fewer tell nothing of a scale
LARGEST_CHANGE = 1e4  # of a scale in one fit, since early draws can be wild
ALWAYS_DENSE = 32  # coordinates; up to here a matrix costs about as little as the rest of a step
EVER_DENSE = 256  # beyond these it costs more than most gradients
LARGEST_RANK = 12  # directions that a few hundred draws can find beyond a diagonal
NOTABLE_STRETCH = 1.5  # a direction that is less out of scale is not worth its cost
FAR_OFF = 3.0  # a scale that is wrong by this factor spoils whatever was measured in it

# Warm-up
MOST_REPEATS = 20  # of a window while scales still change: enough to cross any range of doubles
MOST_DOUBLINGS = 3  # of a window while chains have not mixed; after that, they are taken to be apart
LONGEST_STRETCH = 4.0  # of all windows, for a long run: more draws would not improve the metric
EXACT_MISFIT = 0.15  # the sd of a normal approximation's log weights: a few draws cannot improve on it
SOUND_MISFIT = 1.5  # the same: it is a good enough metric

# Starts and modes
SEARCH_COST = 25_000  # of a step from each start, for each 1,000 draws: a small part of a small model's run
FEWEST_STARTS, MOST_STARTS = 6, 64  # more than the chains, and no more than a model supplies
SOLVER_PATIENCE = 8  # times the steps that the chains need, which the audit allows a solver
SOLVER_STARTS = 20  # for differential equations: if one in four reaches the main mode, 0.3% of runs miss it
LONG_SEARCH_COST = 4e7  # while new modes keep appearing, a wait of this long is still unnoticed
MOST_FOR_LAPLACE = 100  # coordinates; with more, warm-up finds a metric sooner than a Hessian does
OVERDISPERSION = 2.0  # of the chains' starts about a mode, in sds
TRIAL_DRAWS = 24  # measure a misfit to within about 15%
TOLERANCE = 1e-4  # of an optimum's log density: a mode is wanted only to a fraction of its width
ITERATIONS = 500  # of the optimiser, before it is started again in a better metric
FEW_ITERATIONS = 30  # for a start: going to the top would lead into the neck of any funnel
SCOUTING_SWEEPS = 100  # with no gradient, these find scales that are off by many orders of magnitude
SCOUTING_ACCEPTANCE = 0.25  # well under the 1/2 of a slope, so that steps grow there

# The audit
SMALLEST_SHARE = 1e-3  # of the mass: with less outside of what the chains know, the plan stays as it is
LARGEST_EXCESS = 12.0  # of a log density over its fit, in a tail that a chain still reaches by itself
REACH = 12.0  # sds of such a tail: an exponential one has under the smallest share beyond them
WIDENINGS = 1.0, 5.0, 40.0  # of the priors, for the references: data seldom conflict with them by more
FIRST_POINTS, MORE_POINTS = 96, 1500  # from each reference, before and after any sign of missed mass
POINTS = 300  # from each place: they weigh it to about a tenth
LONELY_PROBES = 8  # ends of climbs whose curvature tells what share of them are modes
MOST_CLIMBS = 1000  # in a batch
MOST_MODES = 48  # of real mass in a mixture, since every transition weighs them all
AUDIT_ITERATIONS = 60  # of a climb in many coordinates, which the chains' metric shortens
SHELF_DROP = 12.0  # in log density: lower ground would need to be 100 times wider to hold the smallest share
HEAVY_POINT = 0.004  # of the mass: a point that stands for more gets a component of its own
MOST_LARGE_PLACES = 8  # the same, for a part too large for Hessians to be cheap
NEIGHBOURINGS = 2  # rounds of looking one coordinate away from the mass found; states further off are rare
MOST_FOR_GAPS = 3  # coordinates; with more, chains that differ in a short window are more often just slow
EM_STEPS = 4
GOOD_EFFICIENCY = 0.3  # of a proposal for a whole part; below it, proposals for its pieces do better
LEAST_EFFICIENCY = 0.05  # of a proposal; a poorer one would stick
TRIES = 1.5  # over the efficiency: the proposals that make a fairly new draw
AUDIT_COST = 1e7  # of a step for each part: an audit takes some 1,000, so all then take about ten seconds
PART_OVERHEAD = 2000  # Python's part in such a step
FEWEST_PARTS = 32  # that are audited, whatever they cost

# Independence proposals in place of a gradient kernel
ROUND_POINTS = 200  # in a round of importance sampling, and 3 more for each number that is fitted
MOST_ROUNDS = 6  # a fit that is still improving after these began far from the mass
FULL_SHARE = 0.7  # of the efficiency that a normal would allow: below it, the fit is grown into a mixture
MOST_PARTS = 10  # that are added to it, one in each round
FIRST_REACH, MOST_REACHES = 4.0, 6  # sds along a ridge, and then twice as far each time
RIDGE_DROP = 6.0  # in log density, below a typical draw: a normal's first step is about there
MOST_RIDGE_PARTS = 24  # with so many, as in a funnel of many coordinates, a gradient kernel does better
ROUGH_TOLERANCE = 0.05  # of the height of a ridge
ROUND_OVERHEAD = 1e6  # Python's part in a round
FITTING_OVERHEAD = 1000  # and for each coordinate of each of its points
PROPOSAL_OVERHEAD = 400  # what a proposal costs besides the density
GUARD_SHARE, GUARD_WIDTH = 0.05, 2.0  # a wider copy of the fit keeps the weights in its tails moderate
LARGEST_SKEW = 1.2  # one tail is then 11 times as long as the other, enough for a scale that may be 0
TAIL_WEIGHT = 8.0  # a chain stays about this many steps at a point with this importance weight
TAIL_WALKS = 4  # in a transition from such a point; in the bulk they add about a tenth to its cost
KEPT_TRIES = 0.6  # over the efficiency: the proposals for each kept draw, of which a quarter then count

# Stragglers in a large block
STRAGGLER_LAG, STRAGGLER_CORRELATION = 5, 0.4  # transitions, and the correlation over them
MOST_STRAGGLERS = 10  # a few hundred draws can describe no more
LONG_TRAJECTORY = 12  # gradients; shorter ones leave no room for enough proposals
HASTENING = 4.0  # times a trajectory's squared jump, which the proposals add: others are then as slow
STRAGGLER_SHARE = 0.5  # of a trajectory's cost, which they may take

# Hard constraints and tails
SEGMENTS = 32  # a constraint that none of them meets is too far from the mass to matter
SMALLEST_JUMP = 0.5  # in the log density; HMC takes a smaller one in its stride
FADED = 1e4  # in the log density, over the last thousandth of the way to an edge: that is only overflow
NEAR, FAR = 1e4, 1e8  # sds: out of the bulk, and short of overflow for a polynomial tail
MOST_AXES = 16  # that are probed, the widest first

# Tempering
MOST_FOR_TEMPERING = 32  # coordinates; with more, a ladder is too long for a position to cross
FEWEST_REPLICAS, MOST_REPLICAS = 3, 31  # fewer would hardly flatten anything, and more cost too much
LADDER_SPACING = 1.5  # over √size, in log inverse temperature: a normal's replicas then swap well
LADDER_STEPS = 30  # of warm-up for each replica, since they all begin in one place

# The length of a run
FIRST_BATCH = 2000  # draws in each chain; R-hat and ESS are then too precise to pass by luck
COSTLY_DRAW = 20_000  # beyond it the wait is felt: the first batch is half as long, and trajectories shorter
CHECK_COST = 80  # of the diagnostics, for each number that is drawn
LARGE_BATCH = 1 << 26  # numbers, which take half a gigabyte: a larger first batch is halved again
MOST_CHECKED = 1 << 23  # numbers; a run that must go beyond them thins its draws, so that checks stay quick
UNFELT_WAIT = 1e9  # a batch that costs more adds only a fraction to the run, so as not to overshoot
EARLY_SHARE = 1 / 8  # of the budget: until it is spent, draws may be given up, and no run is called hopeless
DRAWS_IF_IMPROPER = 200  # enough to see where they go
MOST_RETRIES = 2  # after divergences or a transient; a third rarely cures what two have not
OPENING = 8  # draws: chance hardly puts so many in a row beyond all those of half a run
HOPELESS = 2.5  # times the budget: an estimate of the draws needed is seldom off by more
