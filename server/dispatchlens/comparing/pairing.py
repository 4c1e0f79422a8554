"""Pairs the sites of two programs by structure and origin, since every compilation renames them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

from dispatchlens.comparing.outlines import OutlinedSite, SiteKind

Pair = tuple[OutlinedSite, OutlinedSite]
_Cell = tuple[int, int]

_BAND = 200  # How far apart in their order two changed sites may be.
_LEAST_SIZE_RATIO = 0.4  # Sites that differ more in size pair only if they share a kernel or an origin.
_NEIGHBOURS = 3  # How many sites on each side a site may have been fused into.
_LEAST_ABSORBED_SHARE = 0.9


class _Step(NamedTuple):
    """The best alignment that ends at a cell: its score, the cell before, and whether this cell is a pair."""

    score: float
    previous: _Cell
    is_pair: bool


def paired_sites(old: Sequence[OutlinedSite], new: Sequence[OutlinedSite]) -> list[Pair]:
    """Returns the pairs of sites that do the same work: equal ones, then similar ones in order, then moved ones."""
    pairs = _equal_in_order(old, new)
    # The first alignment keeps the order, so that the second is left with the sites that moved.
    for _ in range(2):
        paired_old = {first.offset for first, _ in pairs}
        paired_new = {second.offset for _, second in pairs}
        pairs += _aligned(
            [site for site in old if site.offset not in paired_old],
            [site for site in new if site.offset not in paired_new],
        )
    return pairs


def _equal_in_order(old: Sequence[OutlinedSite], new: Sequence[OutlinedSite]) -> list[Pair]:
    """Returns a longest common subsequence. The layers of a model repeat, which is the worst case of `difflib`."""
    numbers: dict[object, int] = {}
    old_numbers, new_numbers = ([numbers.setdefault(site.work, len(numbers)) for site in sites] for sites in (old, new))
    return [
        (old[block.a + step], new[block.b + step])
        for block in LCSseq.opcodes(old_numbers, new_numbers).as_matching_blocks()
        for step in range(block.size)
    ]


def absorbing_site(
    index: int, sites: Sequence[OutlinedSite], partners: Mapping[int, OutlinedSite]
) -> OutlinedSite | None:
    """Returns the other program's site that does the work of the unpaired `sites[index]` along with its own.

    That is the partner of a neighbour, if it names the site's origin or has grown by its FLOPs. `partners` holds the
    partner of each paired site by the site's offset.
    """
    site = sites[index]
    neighbours = sites[max(index - _NEIGHBOURS, 0) : index + _NEIGHBOURS + 1]
    for neighbour in sorted(neighbours, key=lambda other: abs(other.offset - site.offset)):
        partner = partners.get(neighbour.offset)
        if partner is None or partner.structure == neighbour.structure:
            continue
        if site.kind is not SiteKind.MOVEMENT and _names_origin_of(partner, site):
            return partner
        growth = (partner.flops or 0) - (neighbour.flops or 0)
        if site.flops and growth >= _LEAST_ABSORBED_SHARE * site.flops:
            return partner
    return None


def _aligned(old: Sequence[OutlinedSite], new: Sequence[OutlinedSite]) -> list[Pair]:
    """Returns the pairs, in order on both sides, that are most alike in sum. This is a banded Needleman-Wunsch."""
    steps: dict[_Cell, _Step] = {}

    def step_from(previous: _Cell, gain: float = 0) -> _Step:
        score = steps[previous].score if previous in steps else 0
        return _Step(score + gain, previous, gain > 0)

    for row, old_site in enumerate(old):
        diagonal = row * len(new) // len(old)
        for column in range(max(diagonal - _BAND, 0), min(diagonal + _BAND, len(new))):
            skip_old = step_from((row - 1, column))
            skip_new = step_from((row, column - 1))
            pair = step_from((row - 1, column - 1), _likeness(old_site, new[column]))
            steps[row, column] = max(skip_old, skip_new, pair, key=lambda step: step.score)

    pairs = []
    cell = max(steps, key=lambda cell: steps[cell].score, default=(-1, -1))
    while cell in steps:
        if steps[cell].is_pair:
            row, column = cell
            pairs.append((old[row], new[column]))
        cell = steps[cell].previous
    return pairs[::-1]


def _likeness(old: OutlinedSite, new: OutlinedSite) -> float:
    """Returns a score for pairing two sites, from their kind, size, kernel and origin. 0 forbids the pair."""
    shares_origin = _names_origin_of(old, new) or _names_origin_of(new, old)
    if old.kind is not new.kind:
        both_compute = SiteKind.MOVEMENT not in (old.kind, new.kind)
        return 0.5 if shares_origin and both_compute else 0
    size_ratio = _size_ratio(old, new)
    is_same_kernel = old.structure == new.structure
    if size_ratio < _LEAST_SIZE_RATIO and not shares_origin and not is_same_kernel:
        return 0
    evidence = size_ratio + 2 * shares_origin + is_same_kernel
    # Contractions weigh more, since fusion regroups the small ops around them but keeps them.
    return 3 * evidence if old.kind is SiteKind.CONTRACTION else evidence


def _size_ratio(old: OutlinedSite, new: OutlinedSite) -> float:
    """Returns the smaller site's share of the larger one's FLOPs or else bytes, or a half if neither is known."""
    for first, second in ((old.flops, new.flops), (old.bytes, new.bytes)):
        if first and second:
            return min(first, second) / max(first, second)
    return 0.5


def _names_origin_of(site: OutlinedSite, other: OutlinedSite) -> bool:
    """Returns whether the place that `other` itself came from is among the origins of `site`."""
    return bool(other.origins) and other.origins[0] in site.origins
