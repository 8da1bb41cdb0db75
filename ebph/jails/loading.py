"""Loading the jails that the settings and a fail2ban folder define."""

import grp
from dataclasses import dataclass, field, replace
from pathlib import Path

from ebph._errors import BadInput
from ebph._times import FOREVER
from ebph.bans.keys import range_of
from ebph.jails import dates, fail2ban_values
from ebph.jails.definitions import MOST_JAILS, Filter, Growth, Jail, LogFile
from ebph.jails.settings import JailsConfig, JailSettings

_TCP_AND_UDP = (6, 17)
_MOST_GROWTH_STEPS = 64
_COPIED = ("maxretry", "findtime", "bantime", "ipv6_prefix", "dry_run", "syslog")


@dataclass(frozen=True)
class JailPlan:
    """The jails that are to run, and what could not be loaded or is not supported."""

    jails: tuple[Jail, ...] = ()
    group: int = 0
    failed: dict[str, str] = field(default_factory=dict)
    unsupported: tuple[str, ...] = ()
    unresolved: frozenset[str] = frozenset()


def load_jails(config: JailsConfig, running: JailPlan | None = None) -> JailPlan:
    """Returns the plan for these settings.

    A fault in our own file is an error. One in fail2ban's never stops a start or a jail.
    """
    folder, own = config.fail2ban_dir, config.jails
    if not folder and not own:
        return JailPlan()
    from ebph.jails import fail2ban_jails

    resolves, imported = config.resolve_log_names, fail2ban_jails.Imported()
    try:
        imported = fail2ban_jails.import_jails(folder, resolves) if folder else imported
    except BadInput as error:
        if running:
            raise
        imported.failed["fail2ban_dir"] = str(error)
    jails, failed = [], {name: why for name, why in imported.failed.items() if name not in own}
    for jail in (each for each in imported.jails if each.name not in own):
        try:
            jails.append(_checked(jail))
        except BadInput as error:
            failed[jail.name] = str(error)
    for jail in (each for each in (running or JailPlan()).jails if each.name in failed):
        imported.unsupported.append(f"jail {jail.name}: it runs as before: {failed.pop(jail.name)}")
        jails.append(jail)
    jails = [replace(jail, dry_run=jail.dry_run or config.fail2ban_dry_run) for jail in jails]
    for name, given in own.items():
        try:
            if given.enabled is not False:
                jails.append(_checked(replace(_jail(name, given, folder), resolves_names=resolves)))
        except BadInput as error:
            raise BadInput(f"jails: {name}: {error}") from error
    if len(jails) > MOST_JAILS:
        raise BadInput(f"over {MOST_JAILS} jails are enabled")
    notes = (n for n in imported.unsupported if not n.startswith(tuple(f"jail {o}:" for o in own)))
    group = _group_id(config.reports.group)
    return JailPlan(tuple(jails), group, failed, tuple(notes), frozenset(imported.unresolved))


def _checked(jail: Jail) -> Jail:
    from ebph.jails.native import Scanner

    if jail.filter:
        Scanner(jail.filter)
    return jail


def _group_id(name: str | None) -> int:
    try:
        return int(name or 0) if not name or name.isdigit() else grp.getgrnam(name).gr_gid
    except KeyError:
        raise BadInput(f"reports.group: there is no group {name}") from None


def _filter(given: JailSettings, fail2ban: Path | None) -> Filter | None:
    from ebph.jails.filters import find_filter

    if given.regex is not None:
        filter = Filter.of_regexes(given.regex)
    elif given.fields:
        filter = Filter.of_fields(given.fields)
    elif name := given.filter or ("recidive" if given.bans else None):
        filter = find_filter(name, fail2ban, in_journal=given.sources == {"journal"})
    else:
        return None
    ignores = filter.ignores + (given.ignoreregex or ())
    return replace(filter, ignores=ignores, dates=given.datepattern or filter.dates)


def _journal(given: JailSettings, filter: Filter | None) -> tuple[str, ...] | None:
    if not given.journal:
        return None
    match = (filter.journal_match if filter else ()) if given.journal is True else given.journal
    if not match:
        raise BadInput("its filter names no entries; write, say, journal: _SYSTEMD_UNIT=a.service")
    place = [f"--directory={given.journal_dir}"] if given.journal_dir else []
    return (*place, "--", *match)


def _jail(name: str, given: JailSettings, fail2ban: Path | None) -> Jail:
    filter, factor = _filter(given, fail2ban), float(given.bantime_factor or 1)
    ports = fail2ban_values.ports(",".join(given.ports or ["all"]))
    protocols = fail2ban_values.protocols(",".join(given.protocol or ["all"]))
    factors = tuple(factor**step for step in range(_MOST_GROWTH_STEPS))
    return Jail(
        name,
        filter,
        files=tuple(map(LogFile, given.file or ())),
        journal=_journal(given, filter),
        channel=name if given.reports is True else given.reports or None,
        reads_bans=bool(given.bans),
        growth=Growth(factors, given.max_bantime or FOREVER) if factor > 1 else None,
        ignore=tuple(map(range_of, given.ignore or ())),
        protocols=protocols or (_TCP_AND_UDP if ports else ()),
        ports=ports,
        zone=dates.parse_zone(given.timezone) if given.timezone else None,
        **{key: value for key in _COPIED if (value := getattr(given, key)) is not None},
    )
