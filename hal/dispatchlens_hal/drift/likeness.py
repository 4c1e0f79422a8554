"""Estimates the distance between every tensor of one recording and every one of another, from samples."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.comparing import ordinary_magnitude
from dispatchlens_hal.drift.differences import is_comparable, is_masked
from dispatchlens_hal.drift.layouts import Layout, Shape, View, layouts_between
from dispatchlens_hal.drift.recordings import values_of
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.drifts import Recording

_SAMPLE_SIZE = 1024
_FEWEST_ELEMENTS = 8  # Fewer may look alike by chance.
_FAR_ABOVE = 4  # Times the ordinary magnitude. Nearer fill does no harm, and the two sides may not agree on it.
_LARGEST_SAMPLED = 1e15  # Larger samples are clipped, so that their squares stay finite.


class _Group(NamedTuple):
    """What some tensors have in common, so that they can be compared all at once."""

    shape: Shape
    is_float: bool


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
        our_samples = _samples(self._ours, rows, (layout.ours for layout in layouts))
        their_samples = _samples(self._theirs, columns, (layout.theirs for layout in layouts))
        distances = np.stack(
            [_distances(our_samples[layout.ours], their_samples[layout.theirs], is_quantised) for layout in layouts]
        )
        self.distances[np.ix_(rows, columns)] = distances.min(axis=0)
        self._layout_numbers[np.ix_(rows, columns)] = distances.argmin(axis=0)


def _groups_of(recording: Recording) -> dict[_Group, list[int]]:
    groups: dict[_Group, list[int]] = defaultdict(list)
    for number, tensor in enumerate(recording.tensors):
        if is_comparable(tensor.element) and math.prod(tensor.shape) >= _FEWEST_ELEMENTS:
            groups[_Group(tensor.shape, is_float(tensor.element))].append(number)
    return groups


@functools.lru_cache(maxsize=4096)
def _sampled_positions(view: View) -> NumpyArray:
    """Returns the stored positions of a fixed sample of a tensor. Views of one size sample the same elements."""
    elements = np.random.default_rng(0).choice(view.size, min(view.size, _SAMPLE_SIZE), replace=False)
    return view.positions(elements)


def _samples(recording: Recording, numbers: list[int], views: Iterable[View]) -> dict[View, NumpyArray]:
    """Returns for each view a matrix with a row for each tensor."""
    distinct = list(dict.fromkeys(views))
    positions = np.stack([_sampled_positions(view) for view in distinct])
    with np.errstate(all="ignore"):
        samples = np.stack([values_of(recording, number)[positions].astype(np.float64) for number in numbers], axis=1)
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
