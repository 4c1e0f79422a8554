"""The sites of a report as the rows of its main table, which the marks in its pictures refer to by position."""

from msgspec.structs import asdict

from dispatchlens.comparing.rates import spent_ns
from dispatchlens.operations.report import Report, ReportedSite
from dispatchlens.wording.phrases import site_name
from dispatchlens_analyses.statistics.figures import Figure

_HOT_SHARE = 0.5  # The slowest sites, which together take this much of the time, stand out.


class SiteRow(ReportedSite, frozen=True, kw_only=True):
    """A site, and whether it is among the slowest."""

    is_hot: bool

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
    return [SiteRow(**asdict(site), is_hot=site.offset in hot_offsets) for site in report.sites]


def _hot_offsets(sites: list[ReportedSite]) -> set[int]:
    shares = {site.offset: site.timing.share for site in sites if site.timing and site.timing.share}
    offsets = set()
    covered = 0.0
    for offset, share in sorted(shares.items(), key=lambda item: -item[1]):
        if covered < _HOT_SHARE:
            offsets.add(offset)
        covered += share
    return offsets
