"""A compiled log density, for Python callers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from mhdsl.errors import Error
from mhdsl.sampling.target import Floats, Target

if TYPE_CHECKING:
    from mhdsl.sampling.morph import Morph


class Density(ABC):
    """In the coordinates that `derive` prints, whatever the sampler adds to them."""

    @property
    @abstractmethod
    def target(self) -> Target: ...

    @abstractmethod
    def constrain(self, position: ArrayLike) -> dict[str, Floats]: ...

    @abstractmethod
    def unconstrain(self, values: Mapping[str, ArrayLike]) -> Floats: ...

    @property
    def dimension(self) -> int:
        return self.target.size

    def _position(self, position: ArrayLike) -> Floats:
        try:
            return np.asarray(position, float).reshape(self.dimension)
        except (TypeError, ValueError):
            message = f"a position is a list of {self.dimension} numbers, one for each coordinate"
            raise Error(message) from None

    def log_density(self, position: ArrayLike) -> float:
        """With all constants and the Jacobian."""
        from mhdsl.sampling.evaluate import density

        return density(self.target, np.zeros_like(self.target.settings), self._position(position))

    def log_density_and_gradient(self, position: ArrayLike) -> tuple[float, Floats]:
        from mhdsl.sampling.evaluate import density_and_gradient

        settings = np.zeros_like(self.target.settings)
        return density_and_gradient(self.target, settings, self._position(position))


class Morphed(Density):
    """A model's density in γ, where its coordinates are center + h(γ)."""

    def __init__(self, model: Density, morph: Morph) -> None:
        from mhdsl.codegen.morph import morphed

        self.model, self.morph, self._target = model, morph, morphed(model.target, morph)

    @property
    def target(self) -> Target:
        return self._target

    def constrain(self, position: ArrayLike) -> dict[str, Floats]:
        return self.model.constrain(self._target.maps.to_original(self._position(position)[None])[0][0])

    def unconstrain(self, values: Mapping[str, ArrayLike]) -> Floats:
        gamma: Floats = self._target.maps.from_original(self.model.unconstrain(values)[None])[0]
        return gamma
