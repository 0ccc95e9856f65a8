"""Setting chains up to cross between modes: jumps where the modes are known, and tempering where not."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling import evaluate
from mhdsl.sampling.ensemble import Ensemble
from mhdsl.sampling.fitting import fit_frame
from mhdsl.sampling.frames import DenseFrame
from mhdsl.sampling.modes import Mode
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import pointer
from mhdsl.sampling.native.state import CLAIM_DEGREES, DIAL, Ladder, Modes
from mhdsl.sampling.target import Floats

REAL_SHARE = 0.01  # a lighter mode is sampled but not reported
SEPARATION = 3.0  # chains whose means differ by more of their own sds are in different places
FEWEST_RUNGS, MOST_RUNGS = 4, 32


class Atlas:
    """A frame and a share of the mass for each known mode."""

    def __init__(self, modes: list[Mode]) -> None:
        self.peaks = np.array([mode.frame.center for mode in modes])
        self.frames = [mode.frame for mode in modes]
        masses = np.exp([mode.log_mass - modes[0].log_mass for mode in modes])
        self.shares: Floats = masses / masses.sum()

    def _owners(self, positions: Floats) -> NDArray[np.intp]:
        claims = []
        for frame, share in zip(self.frames, self._proposed_shares, strict=True):
            distances = np.log1p((frame.whiten(positions) ** 2).sum(1) / CLAIM_DEGREES)
            power = (CLAIM_DEGREES + positions.shape[1]) / 2
            claims.append(math.log(share) - frame.log_volume - power * distances)
        owners: NDArray[np.intp] = np.argmax(claims, axis=0)
        return owners

    @property
    def _proposed_shares(self) -> Floats:
        """Every mode is tried now and then, in case its mass was underrated."""
        return 0.8 * self.shares + 0.2 / len(self.shares)

    def refit(self, positions: Floats, gradients: Floats) -> None:
        owners = self._owners(positions)
        counts = np.bincount(owners, minlength=len(self.frames))
        self.shares = (self.shares + counts / len(owners)) / 2
        for k in np.flatnonzero(counts > 20 + 3 * positions.shape[1]):
            own = owners == k
            self.frames[k] = fit_frame(self.frames[k], positions[own], gradients[own], "full").as_dense()

    def install(self, ensemble: Ensemble, move: Entry) -> None:
        frames: list[DenseFrame] = [*self.frames, ensemble.frame.as_dense()]
        arrays = {
            "centers": [frame.center for frame in frames],
            "rows": [frame.matrix for frame in frames],
            "columns": [frame.matrix.T for frame in frames],
            "inverses": [frame.inverse.T for frame in frames],
            "log_volumes": [frame.log_volume for frame in frames],
            "shares": self._proposed_shares,
        }
        pointers = {name: ensemble.keep(f"mode {name}", array) for name, array in arrays.items()}
        ensemble.set(modes=Modes(len(self.frames), move.address, **pointers))

    def unvisited(self, positions: Floats) -> bool:
        """Whether some chain never entered a mode that seems to hold real mass."""
        heavy = np.flatnonzero(self.shares > 5 * REAL_SHARE)
        return not all(np.isin(heavy, self._owners(chain)).all() for chain in positions)

    @property
    def real_peaks(self) -> Floats | None:
        peaks: Floats = self.peaks[self.shares > REAL_SHARE]
        return peaks if len(peaks) > 1 else None


def are_alike(modes: list[Mode]) -> bool:
    """Whether the modes that matter have one height, which only a symmetry of the model gives."""
    heights = [mode.height for mode in modes if mode.log_mass > modes[0].log_mass + math.log(REAL_SHARE)]
    return bool(np.ptp(heights) < 1e-3)


def have_mixed(positions: Floats) -> bool:
    """Whether, in each coordinate, the chains' means vary less than the draws within them do."""
    return len(positions) == 1 or not (positions.mean(1).var(0, ddof=1) > positions.var(1).mean(0)).any()


def are_separated(positions: Floats) -> bool:
    """Whether chains, given as (chains, draws, size), stay apart in some coordinate."""
    return bool((np.ptp(positions.mean(1), axis=0) > 2 * SEPARATION * positions.std(1).mean(0)).any())


def install_ladder(ensemble: Ensemble, positions: Floats, landmarks: Floats | None) -> int:
    """Give each chain replicas at its own position, and return the number of rungs.

    The reference covers these draws or modes, and the bulk of the landmarks.
    """

    def as_replicas(rows: Floats) -> Floats:
        held = rows[:, ensemble.order[ensemble.free_count :]]
        return np.concatenate((ensemble.frame.whiten(rows[:, ensemble.free]), held), axis=1)

    covered, size = as_replicas(positions), ensemble.target.size
    center = (covered.max(0) + covered.min(0)) / 2
    spread = np.fmax(np.ptp(covered, axis=0), 3.0)
    if landmarks is not None:
        spread = np.fmax(
            spread, np.fmin(np.median(np.abs(as_replicas(landmarks) - center), axis=0), 30 * spread)
        )
    # At the hottest rung the target is flat across the reference. A normal's rungs swap well when they are
    # 1.5 / sqrt(size) apart in log coldness.
    depth = math.log(4 * float(spread.max()) ** 2)
    rungs = min(max(math.ceil(depth * math.sqrt(size) / 1.5), FEWEST_RUNGS), MOST_RUNGS)
    coldness = ensemble.keep("coldness", np.exp(np.linspace(0, -depth, rungs)))
    reference = ensemble.keep("reference center", center), ensemble.keep("reference spread", spread)
    densities = evaluate.densities(ensemble.target, ensemble.settings, ensemble.positions)
    states = np.column_stack((as_replicas(ensemble.positions), densities))
    dials = np.zeros((len(states), rungs, DIAL))
    dials[..., 0] = 2.38 / math.sqrt(size)
    ensemble.replicas = np.concatenate((np.tile(states, rungs), dials.reshape(len(states), -1)), axis=1)
    for chain, row in zip(ensemble.chains, ensemble.replicas, strict=True):
        chain.ladder = Ladder(rungs, coldness, *reference, pointer(row), pointer(row[rungs * (size + 1) :]))
    return rungs
