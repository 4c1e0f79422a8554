"""Estimates the distances between our tensors and those of the reference, from samples."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from dispatchlens_grammar.values.scalars import numpy_type
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.comparing import is_integer, ordinary_magnitude
from dispatchlens_hal.drift.differences import is_comparable, is_masked, with_signedness_of
from dispatchlens_hal.drift.layouts import Layout, Shape, View, layouts_between
from dispatchlens_hal.drift.recordings import mapped_values_of
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.drifts import Recording

ALIKE = 0.5  # Tensors that are further apart are not paired by their values.
CLOSE = 0.05  # Tensors that are nearer than this have not diverged.
TIE = 1.25  # Distances within this factor, such as those to a tensor and to its copy, are equally good.
SAME = 1e-5  # A distance below this is rounding in f32.

_SAMPLE_SIZE = 1024
_FEWEST_ELEMENTS = 8  # Fewer may look alike by chance.
_FAR_ABOVE = 4  # Times the ordinary magnitude. Nearer fill does no harm, and the two sides may not agree on it.
_LARGEST_SAMPLED = 1e15  # Larger samples are clipped, so that their squares stay finite.


class _Group(NamedTuple):
    """What some tensors have in common, so that they can be compared all at once."""

    shape: Shape
    element: str

    @property
    def is_float(self) -> bool:
        return is_float(self.element)


class Likeness:
    """`distances[ours, theirs]` is near 0 for the same tensor, 1 or more for another, and inf if shapes clash."""

    def __init__(self, ours: Recording, theirs: Recording) -> None:
        self._ours = ours
        self._theirs = theirs
        self.distances = np.full((len(ours.tensors), len(theirs.tensors)), np.inf, np.float32)
        self._layout_numbers = np.zeros(self.distances.shape, np.int16)

        groups = itertools.product(_groups_of(ours).items(), _groups_of(theirs).items())
        for (our_group, rows), (their_group, columns) in groups:
            if layouts := layouts_between(our_group.shape, their_group.shape):
                self._compare(rows, columns, layouts, is_quantised=our_group.is_float != their_group.is_float)

    def best_layout(self, ours: int, theirs: int) -> Layout:
        """Returns the layout in which two tensors with a finite distance are most alike."""
        layouts = layouts_between(self._ours.tensors[ours].shape, self._theirs.tensors[theirs].shape)
        return layouts[int(self._layout_numbers[ours, theirs])]

    def _compare(self, rows: list[int], columns: list[int], layouts: list[Layout], is_quantised: bool) -> None:
        our_samples = _samples(_mapped(self._ours, rows), (layout.ours for layout in layouts))
        their_samples = _samples(_mapped(self._theirs, columns), (layout.theirs for layout in layouts))
        distances = np.stack(
            [_distances(our_samples[layout.ours], their_samples[layout.theirs], is_quantised) for layout in layouts]
        )
        self.distances[np.ix_(rows, columns)] = distances.min(axis=0)
        self._layout_numbers[np.ix_(rows, columns)] = distances.argmin(axis=0)


class Lookalike(NamedTuple):
    """A tensor of the reference that looks like one of ours."""

    number: int
    distance: float
    layout: Layout


class Lookalikes:
    """Finds the tensors of a reference that are like one of ours, while our call is still running."""

    def __init__(self, theirs: Recording) -> None:
        self._theirs = theirs
        self._groups = _groups_of(theirs)
        self._samples: dict[tuple[_Group, Shape], dict[View, NumpyArray]] = {}

    def of(self, values: NumpyArray) -> list[Lookalike]:
        """Returns the tensors nearer than `ALIKE`. Our integers may stand for floats of an unquantised reference."""
        found = []
        for group, numbers in self._groups.items():
            is_quantised = is_integer(values) == group.is_float
            if is_quantised and (self._theirs.is_quantised or not group.is_float or values.itemsize == 8):
                continue
            if not (layouts := layouts_between(values.shape, group.shape)) or values.size < _FEWEST_ELEMENTS:
                continue
            if (group, values.shape) not in self._samples:
                views = (layout.theirs for layout in layouts)
                self._samples[group, values.shape] = _samples(_mapped(self._theirs, numbers), views)
            theirs = self._samples[group, values.shape]
            flat = with_signedness_of(numpy_type(group.element), values).reshape(-1)
            ours = _samples([flat], (layout.ours for layout in layouts))
            distances = np.concatenate(
                [_distances(ours[each.ours], theirs[each.theirs], is_quantised) for each in layouts]
            )
            found += [
                Lookalike(number, float(distance), layouts[best])
                for number, distance, best in zip(numbers, distances.min(axis=0), distances.argmin(axis=0))
                if distance < ALIKE
            ]
        return found


def _groups_of(recording: Recording) -> dict[_Group, list[int]]:
    groups: dict[_Group, list[int]] = defaultdict(list)
    for number, tensor in enumerate(recording.tensors):
        if is_comparable(tensor.element) and math.prod(tensor.shape) >= _FEWEST_ELEMENTS:
            groups[_Group(tensor.shape, tensor.element)].append(number)
    return groups


@functools.lru_cache(maxsize=4096)
def _sampled_positions(view: View) -> NumpyArray:
    """Returns the stored positions of a fixed sample of a tensor. Views of one size sample the same elements."""
    elements = np.random.default_rng(0).choice(view.size, min(view.size, _SAMPLE_SIZE), replace=False)
    return view.positions(elements)


def _mapped(recording: Recording, numbers: list[int]) -> Iterator[NumpyArray]:
    return (mapped_values_of(recording, number) for number in numbers)


def _samples(tensors: Iterable[NumpyArray], views: Iterable[View]) -> dict[View, NumpyArray]:
    """Returns for each view a matrix with a row for each tensor."""
    distinct = list(dict.fromkeys(views))
    positions = np.stack([_sampled_positions(view) for view in distinct])
    with np.errstate(all="ignore"):
        samples = np.stack([values[positions].astype(np.float64) for values in tensors], axis=1)
    samples[~np.isfinite(samples)] = 0
    # All tensors under one mask would look alike. The first view is enough to tell the size of the mask.
    for row, sample in enumerate(samples[0]):
        masks = np.abs(sample[is_masked(sample)])
        if masks.size:
            least_mask = masks[masks > _FAR_ABOVE * ordinary_magnitude(sample)].min(initial=np.inf)
            samples[:, row][np.abs(samples[:, row]) >= least_mask / 2] = 0
    return dict(zip(distinct, samples.clip(-_LARGEST_SAMPLED, _LARGEST_SAMPLED)))


def _distances(ours: NumpyArray, theirs: NumpyArray, is_quantised: bool) -> NumpyArray:
    """Returns the distance between each two rows, relative to the standard deviation of the reference's row."""
    our_means = ours.mean(axis=1, keepdims=True)
    their_means = theirs.mean(axis=1, keepdims=True)
    ours = ours - our_means
    theirs = theirs - their_means
    our_squares = np.square(ours).sum(axis=1, keepdims=True)
    their_squares = np.square(theirs).sum(axis=1)
    products = ours @ theirs.T
    with np.errstate(all="ignore"):
        if is_quantised:
            squares = 2 - 2 * products / np.sqrt(our_squares * their_squares)
        else:
            shifts = ours.shape[1] * np.square(our_means - their_means.T)
            squares = (our_squares + their_squares - 2 * products + shifts) / their_squares
    return np.asarray(np.where(np.isfinite(squares), np.sqrt(squares.clip(min=0)), np.inf))
