"""The part of the unit square that a reliability diagram shows, and on what scale."""

from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fastcal._core import Array
from fastcal.metrics import root_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class View(NamedTuple):
    """The unit square, or for a rare event the corner at ``end``, on axes of square roots."""

    end: int | None = None
    largest: float = 1.0  # This is the largest distance from that end.

    @property
    def _reach(self) -> float:
        return root_ticks(self.largest)[-1]

    def places(self, shares: Array) -> Array:
        """Returns where these shares lie along an axis, from 0 to 1."""
        if self.end is None:
            return shares
        distances = (np.asarray(shares) - self.end) / self._reach
        return self.end + np.sign(distances) * np.sqrt(np.abs(distances))

    def shares(self, places: Array | list[float]) -> Array:
        if self.end is None:
            return np.asarray(places)
        roots = np.asarray(places) - self.end
        return self.end + roots * np.abs(roots) * self._reach

    def show(self, ax: "Axes", across: list[float], up: list[float]) -> None:
        """Sets the axes' scales and ticks, and limits them to the places ``across`` and ``up``."""
        _VIEWS[ax] = self
        if self.end is None:
            ax.set_yticks(np.linspace(0, 1, 6))
        else:
            ticks = np.abs(self.end - np.array(root_ticks(self.largest)))
            names = [f"{100 * tick:.10g}%" for tick in ticks]
            ax.set_xscale("function", functions=(self.places, self.shares))
            ax.set_yscale("function", functions=(self.places, self.shares))
            ax.set_xticks(ticks, names, fontsize="small")
            ax.set_yticks(ticks, names, fontsize="small")
        ax.set(xlim=self.shares(across), ylim=self.shares(up))


_VIEWS: "WeakKeyDictionary[Axes, View]" = WeakKeyDictionary()


def earlier_view(ax: "Axes") -> View | None:
    """Returns the view of a diagram that is still in these axes, if there is one."""
    return _VIEWS.get(ax) if ax.lines else None
