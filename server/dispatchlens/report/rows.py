"""The sites of a report as the rows of its main table, which the marks in its pictures refer to by position."""

from msgspec.structs import asdict

from dispatchlens.comparing.rates import spent_ns
from dispatchlens.operations.report import Report, ReportedSite
from dispatchlens.wording.figures import count_text
from dispatchlens.wording.phrases import kernel_name, site_name
from dispatchlens_analyses.statistics.figures import Figure
from dispatchlens_grammar.positions import node_at

_HOT_SHARE = 0.5  # The slowest sites, which together take this much of the time, stand out.


class SiteRow(ReportedSite, frozen=True, kw_only=True):
    """A site, and whether it is among the slowest."""

    is_hot: bool

    @property
    def name(self) -> str:
        """What the model calls the site, and how often or when it runs. A node has a column of its own."""
        entry = self.entry
        name = kernel_name(entry.symbol) if node_at(entry.line) else site_name(entry.symbol, entry.label)
        if entry.at_load:
            name += " (at load)"
        if self.calls.formula or self.calls.magnitude > 1:
            name += f" ×{count_text(self.calls)}"
        return name

    @property
    def kind(self) -> str:
        label = self.entry.label or (self.statistics.label if self.statistics else None)
        return label.kind.value if label else "?"

    @property
    def calls(self) -> Figure:
        if self.entry.calls is None and self.statistics:
            return self.statistics.calls_figure
        return Figure(self.entry.calls)

    @property
    def read(self) -> Figure:
        return self.statistics.bytes_read_figure if self.statistics else Figure(None)

    @property
    def written(self) -> Figure:
        return self.statistics.bytes_written_figure if self.statistics else Figure(None)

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
    def rank(self) -> tuple[bool, float, int, int]:
        """Sorts the sites of the call before those of the load, by their time, their work and then their traffic."""
        time = spent_ns(self.timing) if self.timing else 0
        calls = max(self.calls.magnitude, 1)
        traffic = self.read.magnitude + self.written.magnitude
        return self.entry.at_load, -time, -self.flops.magnitude * calls, -traffic * calls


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
