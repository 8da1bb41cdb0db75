"""The methods of the socket API. docs/api.md describes them; their names and fields are public."""

import asyncio
import functools
import os
import time
from typing import TYPE_CHECKING, Any

from ebph import __version__
from ebph._errors import BadInput
from ebph._text import decode
from ebph._times import SECOND, read_duration, rfc3339
from ebph.config import schema
from ebph.daemon.server import CALLER, Caller, Method
from ebph.firewall.api import FirewallApi
from ebph.jails.views import JailViews
from ebph.kernel.loader.layout import const
from ebph.kernel.monitor.programs import COMMANDS
from ebph.profiles import archive, housekeeping, record, sandbox, upgrades, views
from ebph.profiles.catalog import STATUSES, ProfileEntry, is_detecting
from ebph.profiles.pairs import read_pairs
from ebph.profiles.session import LOSSES, Profiling
from ebph.profiles.store import require_this_architecture
from ebph.profiles.triage import TriageApi

if TYPE_CHECKING:
    from ebph.daemon.service import Service

_ONLY_READING = {"status", "profiles", "processes", "inspect", "get", "lists", "rules", "why"}
_ONLY_READING |= {"alerts", "explain", "subscribe", "signatures"}
_LONGEST_LOGGED_VALUE = 1000
_LONGEST_TRIAL = 86400
Row = dict[str, Any]


class Api:
    def __init__(self, service: "Service") -> None:
        self._service = service
        self._jails = JailViews(service.jailing, service.journal)
        self._firewall = FirewallApi(
            service.filtering, service.flooding, service.jailing, self._jails
        )

    def methods(self) -> dict[str, Method]:
        named = "status profiles processes inspect on off save get set prune export stop"
        named += " reload confirm reattach"
        return (
            {name: getattr(self, name) for name in named.split()}
            | {name: self._command(name) for name in COMMANDS}
            | {"import": self.import_}
            | {"signatures": self._service.inspecting.signatures}
            | self._firewall.methods()
            | TriageApi(self._service, self._target).methods()
        )

    def audit(self, caller: Caller, method: str, params: Row, error: str | None) -> None:
        if method in _ONLY_READING:
            return
        shown = {
            ascii(name)[1:-1][:100]: _loggable(value)
            for name, value in list(params.items())[:10]
            if name == "value" or (value not in (None, False) and name != "profile")
        }
        words = " ".join([method, *(f"{name}={value}" for name, value in shown.items())])
        login = "none" if caller.login_uid is None else caller.login_uid
        self._service.journal.event(
            "command",
            f"Command from PID {caller.pid}, login uid {login}: {words}"
            + (f" failed: {error}" if error else ""),
            command=method,
            params=shown,
            error=error,
            **caller._asdict(),
        )

    @property
    def _profiling(self) -> Profiling:
        return self._service.require_profiling()

    async def _targets(
        self, pid: int | None, key: str | None, exe: str | None, unit: str | None
    ) -> list[ProfileEntry]:
        catalog = self._profiling.catalog
        return await asyncio.to_thread(views.find_targets, catalog, pid, key, exe, unit)

    async def _target(
        self, pid: int | None, key: str | None, exe: str | None, unit: str | None
    ) -> ProfileEntry:
        return _only(await self._targets(pid, key, exe, unit))

    async def status(self) -> Row:
        service = self._service
        counts = await asyncio.to_thread(_count, service.profiling)
        jails, firewall = await self._jails.status(), await self._firewall.status()
        firewall["entries"]["block"] += sum(j["banned"] for j in jails["jails"] if not j["dry_run"])
        return {
            "running": True,
            "version": __version__,
            "pid": os.getpid(),
            "started": rfc3339(service.started),
            "scope": service.options.scope.describe(),
            "systemd_unit": service.systemd.unit,
            **counts,
            "lost_log_lines": service.journal.lost_lines,
            "lost_forwards": service.forwarder.lost,
            "lost_notifications": service.subscriptions.lost,
            "response": _response(service.config),
            "firewall": firewall,
            **jails,
            "flood": await service.flooding.status(),
            "signatures": await service.inspecting.status(),
            "confirm_by": service.trial.confirm_by(),
            "rolled_back": service.trial.rolled_back,
        }

    async def profiles(self) -> list[Row]:
        return await asyncio.to_thread(views.list_profiles, self._profiling.catalog)

    async def processes(self, threads: bool = False) -> list[Row]:
        catalog, held = self._profiling.catalog, self._profiling.holds.held_until()
        return await asyncio.to_thread(views.list_processes, catalog, held, threads)

    async def inspect(
        self,
        pid: int | None = None,
        key: str | None = None,
        exe: str | None = None,
        unit: str | None = None,
    ) -> Row:
        entry = await self._target(pid, key, exe, unit)
        catalog, setting = self._profiling.catalog, self._service.config["profiles.high_score"]
        return await asyncio.to_thread(views.inspect, catalog, entry, setting)

    def _command(self, name: str) -> Method:
        async def command(
            pid: int | None = None,
            key: str | None = None,
            exe: str | None = None,
            unit: str | None = None,
        ) -> list[Row]:
            entries = await self._targets(pid, key, exe, unit)
            profiling = self._profiling
            if name == "trust":
                aliases = await asyncio.to_thread(profiling.catalog.aliases)
                for entry in entries:
                    upgrades.trust_current_files(entry, aliases.get(entry.id, []))
            for entry in entries:
                if name == "reset":
                    profiling.reset(entry, profiling.config["profiles.ignore_calls"])
                else:
                    profiling.command(name, entry)
            return [self._describe(entry) for entry in entries]

        return command

    def _describe(self, entry: ProfileEntry) -> Row:
        catalog = self._profiling.catalog
        profile = catalog.tables.profiles.get(entry.id)
        return catalog.describe(entry, profile) if profile else {}

    async def on(self) -> Row:
        await self._profiling.switch_on()
        return {"monitoring": True}

    async def off(self) -> Row:
        await self._profiling.switch_off()
        return {"monitoring": False}

    async def reattach(self) -> Row:
        profiling = self._service.profiling
        return {"monitoring": bool(profiling and await profiling.reattach())}

    async def save(self) -> Row:
        return {"saved": await self._profiling.save()}

    async def reload(self, confirm_within: str | None = None) -> Row:
        service = self._service
        window = None if confirm_within is None else read_duration(confirm_within) / SECOND
        if window is not None and not 0 < window <= _LONGEST_TRIAL:
            raise BadInput("the time to confirm in must be over 0 and at most 1d")
        file = service.options.config_file or service.options.paths.config
        changed = await service.reload(CALLER.get().pid, window)
        return {
            "changed": changed,
            "file": decode(bytes(file)) if file.exists() else None,
            "warnings": [
                *service.filtering.warnings(),
                *self._jails.warnings(),
                *service.jailing.plan.unsupported,
            ],
            "confirm_by": service.trial.confirm_by(),
        }

    async def confirm(self) -> Row:
        await self._service.confirm()
        return {"confirmed": True}

    async def get(self, key: str | None = None) -> Any:
        return schema.show(self._service.config, key)

    async def set(self, key: str, value: Any) -> Any:
        await self._service.set(key, value, CALLER.get().pid)
        return schema.show(self._service.config, key)

    async def prune(self, unused_for: str | None = None, dry_run: bool = False) -> list[Row]:
        since = None if unused_for is None else time.time() - read_duration(unused_for) / SECOND
        profiling = self._profiling

        def prune() -> list[Row]:
            chosen = housekeeping.choose_prunings(profiling.catalog, since)
            if not dry_run:
                housekeeping.remove(profiling.catalog, profiling.store, chosen)
            return [entry.identity() for entry in chosen]

        return await profiling.in_worker(prune)

    async def export(
        self,
        pid: int | None = None,
        key: str | None = None,
        exe: str | None = None,
        unit: str | None = None,
        format: str = "profile",
    ) -> Row:
        if format not in ("profile", *sandbox.FORMATS):
            raise BadInput(f"unknown format {format!r}; use profile, seccomp or systemd")
        entries, catalog = await self._targets(pid, key, exe, unit), self._profiling.catalog

        def export() -> Row:
            if format == "profile":
                entry = _only(entries)
                profile, aliases = views.current(catalog, entry), catalog.aliases()
                return record.to_document(archive.snapshot(catalog, entry, profile, aliases))
            tables = catalog.tables
            chosen = {e: (views.current(catalog, e), read_pairs(tables, e.id)) for e in entries}
            return sandbox.export(format, chosen)

        return await self._profiling.in_worker(export)

    async def import_(
        self,
        profile: dict,  # type: ignore[type-arg]
        replace: bool = False,
        pid: int | None = None,
        key: str | None = None,
        exe: str | None = None,
        unit: str | None = None,
    ) -> Row:
        profiling = self._profiling
        try:
            incoming = record.from_document(profile)
            require_this_architecture(incoming)
        except BadInput as error:
            raise BadInput(f"cannot import this profile: {error}") from error
        if (pid, key, exe, unit) != (None,) * 4:
            entry: ProfileEntry | None = await self._target(pid, key, exe, unit)
        else:
            entry = await profiling.in_worker(archive.counterpart, profiling.catalog, incoming)
        if entry is None:
            fitted = archive.for_this_host(incoming)
            entry = await profiling.in_worker(archive.install, profiling.catalog, fitted)
            return self._describe(entry) | {"merged": False}
        if replace:
            profiling.reset(entry, incoming.pairs.ignored)
            archive.adopt_calibration(profiling.monitor, entry, incoming)
        archive.require_same_ignored_calls(profiling.catalog, entry, incoming.pairs)
        merge = functools.partial(archive.merge, profiling.monitor, entry, incoming.pairs)
        if is_detecting(incoming):
            await profiling.in_worker(merge, const.SET_TEST)
            local = profiling.catalog.tables.profiles.get(entry.id)
            if local and not is_detecting(local):
                profiling.command("normalize", entry)
        # Only now, or normalizing would accept the other host's anomalies.
        await profiling.in_worker(merge, const.SET_TRAIN)
        return self._describe(entry) | {"merged": not replace}

    async def stop(self, restarting: bool = False) -> Row:
        self._service.request_stop(restarting)
        return {"pid": os.getpid()}


def _only(entries: list[ProfileEntry]) -> ProfileEntry:
    if len(entries) > 1:
        choices = ", ".join(f"{entry.key} ({entry.unit or entry.origin.comm})" for entry in entries)
        raise BadInput(f"that names {len(entries)} profiles; choose one with --key: {choices}")
    return entries[0]


def _loggable(value: Any) -> Any:
    if isinstance(value, bool | int):
        return value
    return str(value)[:_LONGEST_LOGGED_VALUE].encode(errors="backslashreplace").decode()


def _response(settings: schema.Config) -> str:
    acts = settings["response.delay_factor"] or settings["response.ban_peer"]
    if not acts and settings["response.deny_exec_lfc"] == const.NEVER:
        return "off"
    return "dry_run" if settings["response.dry_run"] else "on"


def _count(profiling: Profiling | None) -> Row:
    by_status = dict.fromkeys(STATUSES, 0)
    if not profiling:
        names = ("calls", "processes", "threads", "profiles", "held", "evicted", *LOSSES)
        return {
            "monitoring": False,
            **dict.fromkeys(names, 0),
            "profiles_by_status": by_status,
            "exec_refusal": None,
        }
    threads = views.watched_threads(profiling.catalog)
    for entry, profile in profiling.catalog.profiles().items():
        by_status[STATUSES[profile.state]] += not entry.ignored
    handed_in = profiling.monitor.tables.counter(const.COUNT_CALLS)
    return {
        "monitoring": profiling.is_monitoring,
        "calls": handed_in + sum(thread.pending for thread in threads),
        "processes": len({thread.pid for thread in threads}),
        "threads": len(threads),
        "profiles": sum(by_status.values()),
        "profiles_by_status": by_status,
        "held": len(profiling.holds.held_until()),
        "evicted": profiling.evicted,
        **profiling.losses(),
        "exec_refusal": profiling.exec_refusal,
    }
