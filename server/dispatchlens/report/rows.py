"""The sites of a report as the rows of its main table, which the marks in its pictures refer to by number."""

from dataclasses import dataclass

from dispatchlens.comparing.rates import spent_ns
from dispatchlens.operations.report import Report, ReportedSite
from dispatchlens.wording.phrases import site_name
from dispatchlens_analyses.statistics.figures import Figure
from dispatchlens_analyses.statistics.sites import SiteStatistics
from dispatchlens_hal.protocol.profiles import SiteProfile

_HOT_SHARE = 0.5  # The slowest sites, which together take this much of the time, stand out.


@dataclass(frozen=True)
class SiteRow:
    """A site, with at least one of its statistics and its timing."""

    number: int
    offset: int
    statistics: SiteStatistics | None
    timing: SiteProfile | None
    is_hot: bool

    @property
    def entry(self) -> SiteStatistics | SiteProfile:
        """The source of the figures that both have. A run knows more than a dry run."""
        entry = self.timing if self.timing and self.timing.calls else self.statistics or self.timing
        assert entry
        return entry

    @property
    def name(self) -> str:
        """The export, and how often or when it runs."""
        name = site_name(self.entry.symbol, self.entry.label)
        if self.entry.at_load:
            name += " (at load)"
        if self.entry.calls and self.entry.calls > 1:
            name += f" ×{self.entry.calls}"
        return name

    @property
    def flops(self) -> Figure:
        if self.entry.flops is None and self.statistics:
            return self.statistics.flops_figure
        return Figure(self.entry.flops)

    @property
    def remark(self) -> str | None:
        """Why the site has no time, or else why its work is not known."""
        return (self.timing.reason if self.timing else None) or self.flops.reason

    @property
    def rank(self) -> tuple[bool, float, int]:
        """Sorts the sites of the call before those of the load, by their share of its time and then of its work."""
        time = spent_ns(self.timing) if self.timing else 0
        work = (self.flops.number or 0) * (self.entry.calls or 1)
        return self.entry.at_load, -time, -work


def site_rows(report: Report) -> list[SiteRow]:
    """Returns a row for each site, in the order of the text."""
    hot_offsets = _hot_offsets(report.sites)
    return [
        SiteRow(site.position, site.offset, site.statistics, site.timing, site.offset in hot_offsets)
        for site in report.sites
    ]


def _hot_offsets(sites: list[ReportedSite]) -> set[int]:
    shares = {site.offset: site.timing.share for site in sites if site.timing and site.timing.share}
    offsets = set()
    covered = 0.0
    for offset, share in sorted(shares.items(), key=lambda item: -item[1]):
        if covered < _HOT_SHARE:
            offsets.add(offset)
        covered += share
    return offsets
