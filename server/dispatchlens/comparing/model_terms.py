"""Adds to a profile what the static analyses know of the model: labels, groups and advice."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import UNSET
from msgspec.structs import replace

from dispatchlens.comparing.rates import spent_ns, typical_ns
from dispatchlens.comparing.totals import sum_if_known
from dispatchlens.workspace.calls import ResolvedCall
from dispatchlens_analyses.advice.advising import advise
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.statistics.groups import Group, Grouping, group_name
from dispatchlens_analyses.statistics.labels import label_of
from dispatchlens_hal.protocol.profiles import Profile, SiteProfile, Status

TRANSFERS = "(fills and copies)"
_NOISY_SHARE = 0.25  # A group is noisy if this much of its time is.


def in_model_terms(profile: Profile, call: ResolvedCall, by: Grouping | None = None) -> Profile:
    """Returns the profile with a label on each site that has run, and with advice if it is of a whole call."""
    program = call.source.program
    function = call.function_if_clear()
    if function is None or not program.sites:
        return replace(profile, groups=profile_groups(profile, by) if by else UNSET)
    with call.source.placing_errors():
        run = dry_run(program, function, call.input_shapes())
        runs = [*(dry_run(program, initializer) for initializer in program.initializers), run]
        labels = {
            op.start: label_of(program, site, reaching)
            for reaching in runs
            for op in reaching.dispatches
            if call.includes(op) and (site := program.site_of(op))
        }
        profile = replace(
            profile, dispatches=[replace(site, label=labels.get(site.offset)) for site in profile.dispatches]
        )
        advice = advise(program, run, call.settings.iree_compile_flags) if call.sites is None else []
    return replace(
        profile, advice=call.source.with_own_lines(advice), groups=profile_groups(profile, by) if by else UNSET
    )


def profile_groups(profile: Profile, by: Grouping) -> list[Group]:
    """Returns the groups of the sites that ran in the call, and one more for its fills and copies."""
    members: dict[str, list[SiteProfile]] = defaultdict(list)
    for site in profile.dispatches:
        if site.status is not Status.SKIPPED and not site.at_load:
            # A file without host code runs each export once.
            counted = site if profile.function else replace(site, calls=1)
            members[group_name(by, site.line, site.symbol, site.label)].append(counted)
    groups = [_group(name, sites) for name, sites in members.items()]
    if profile.total.transfers_ns:
        total = profile.total
        groups.append(
            Group(name=TRANSFERS, sites=0, flops=0, bytes=None, in_call_ns=total.transfers_ns, noisy=bool(total.noisy))
        )
    return groups


def _group(name: str, sites: Sequence[SiteProfile]) -> Group:
    is_timed = all(site.in_call_ns is not None for site in sites)
    noisy_ns = sum(spent_ns(site) for site in sites if (site.in_call_noisy if is_timed else site.noisy))
    return Group(
        name=name,
        sites=len(sites),
        flops=sum_if_known(_in_all_calls(site.flops, site) for site in sites),
        bytes=sum_if_known(_in_all_calls(site.bytes, site) for site in sites),
        in_call_ns=round(sum(map(spent_ns, sites)), 1) if is_timed else None,
        alone_ns=round(sum((typical_ns(site) or 0) * (site.calls or 1) for site in sites), 1)
        if all(map(typical_ns, sites))
        else None,
        noisy=noisy_ns > 0 and noisy_ns >= _NOISY_SHARE * sum(map(spent_ns, sites)),
    )


def _in_all_calls(figure: int | None, site: SiteProfile) -> int | None:
    """Returns a figure of one execution times the site's executions. IREE does not count those."""
    return None if figure is None or site.calls is None else figure * site.calls
