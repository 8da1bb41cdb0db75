"""The socket API's methods for services. Some wrap the profiles' methods of the same name."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, Unpack, cast

from msgspec.structs import asdict

from ebph._errors import BadInput, Failure
from ebph.events.types import LoggedEvent
from ebph.feature import Context, Method
from ebph.footprints import decisions, document, views
from ebph.footprints.footprint import Footprint
from ebph.footprints.registry import Watched
from ebph.footprints.results import AcceptedAccess, ImportedService, ServiceFootprint, ServiceRow
from ebph.footprints.upgrades import replaced_files
from ebph.footprints.views import ServiceTarget
from ebph.footprints.watcher import Watcher
from ebph.kernel.monitor.programs import COMMANDS
from ebph.profiles.api import ProfilesApi, describe
from ebph.profiles.results import EventExplanation, Monitoring, Profile, Saved
from ebph.profiles.targets import ProfileTarget, is_given


def _without_service(target: ServiceTarget) -> ProfileTarget:
    return cast(ProfileTarget, {name: value for name, value in target.items() if name != "service"})


class FootprintsApi:
    """The API's methods for services, which answer from whichever watcher is open at the time."""

    def __init__(
        self,
        context: Context,
        current: Callable[[], Watcher | None],
        profiles: ProfilesApi,
        wrapped: Iterable[Method],
    ) -> None:
        self._context = context
        self._current = current
        self._profiles = profiles
        self._wrapped: dict[str, Callable[..., Awaitable[Any]]] = {
            each.name: each.handler for each in wrapped
        }

    def methods(self) -> Iterator[Method]:
        for reading in (self.services, self.footprint, self.explain):
            yield Method(reading.__name__, reading)
        for changing in (self.on, self.off, self.save, self.accept, self.export):
            yield Method(changing.__name__, changing, changes=True)
        yield Method("import", self.import_, changes=True)
        yield from map(self._command, COMMANDS)

    @property
    def _watcher(self) -> Watcher:
        if not (watcher := self._current()):
            raise Failure(
                "footprints are switched off; they need footprints.enabled and profiles.enabled"
            )
        return watcher

    async def services(self) -> list[ServiceRow]:
        self._watcher.catch_up()
        await self._watcher.live.written()
        return views.list_services(self._watcher)

    async def footprint(self, **target: Unpack[ServiceTarget]) -> ServiceFootprint:
        watcher = self._watcher
        service = views.find(watcher, target)
        programs = [describe(watcher.session, each) for each in views.programs_of(watcher, service)]
        return views.footprint_of(watcher, service, programs, self._context.history.alerts())

    async def on(self) -> Monitoring:
        result = await self._profiles.on()
        if watcher := self._current():
            await watcher.switch_on()
        return result

    async def off(self) -> Monitoring:
        if watcher := self._current():
            await watcher.switch_off()
        result = await self._profiles.off()
        if watcher:
            await watcher.save()
        return result

    async def save(self) -> Saved:
        result = await self._profiles.save()
        if watcher := self._current():
            await watcher.save()
        return result

    def _named(self, target: ServiceTarget) -> Watched | None:
        """Returns the service that `service` names. Any other target is for the profiles."""
        return views.find(self._watcher, target) if target.get("service") is not None else None

    def _command(self, name: str) -> Method:
        async def command(**target: Unpack[ServiceTarget]) -> list[Profile]:
            if service := self._named(target):
                programs = views.programs_of(self._watcher, service)
                await self._change(name, service)
                return await self._profiles.carry_out(name, programs)
            result: list[Profile] = await self._wrapped[name](**_without_service(target))
            watcher, unit = self._current(), target.get("unit")
            for service in views.by_name(watcher, unit) if watcher and unit else ():
                if service.footprint.identity.kind == "unit":
                    await self._change(name, service)
            return result

        return Method(name, command, changes=True)

    async def _change(self, command: str, service: Watched) -> None:
        watcher, footprint = self._watcher, service.footprint
        watcher.catch_up()
        watcher.registry.take_counts(service)
        if command == "normalize":
            watcher.clock.make_normal(service)
            service.judge.end_starts()
        elif command == "tolerize":
            footprint.learn_again("training")
        elif command == "reset":
            decisions.reset(footprint)
        elif command == "trust" and footprint.status != "training":
            footprint.files |= replaced_files(footprint.files)
            footprint.learn_again("probation")
        await self._put_in_force(service)

    async def _put_in_force(self, service: Watched) -> None:
        self._watcher.put_in_force(service)
        await self._watcher.live.written()

    async def explain(self, id: str | None = None, **target: Unpack[ProfileTarget]) -> object:
        result = await self._wrapped["explain"](id, **target)
        if isinstance(result, EventExplanation) and result.event["type"] == "new_access":
            event, watcher = result.event, self._current()
            services = views.by_name(watcher, str(event.get("service"))) if watcher else []
            result.profile = result.training = None
            result.accepted = any(
                each.event == id for s in services for each in s.footprint.accepted
            )
            command = self._context.paths.admin_command("accept")
            if result.accepted:
                result.commands["reject"].insert(0, f"{command} --undo {id}")
            elif services and event.get("severity") == "high":
                result.commands["accept"].insert(0, f"{command} {id}")
        return result

    async def accept(self, id: str, undo: bool = False) -> object:
        watcher = self._current()
        # By the id that was given to accept, this works after the log has forgotten the event.
        for service in watcher.registry if watcher and undo else ():
            for acceptance in service.footprint.accepted:
                if acceptance.event == id:
                    decisions.undo(service.footprint, acceptance)
                    return await self._accepted(
                        service, acceptance.entry.action, acceptance.entry.show(), True
                    )
        event = await asyncio.to_thread(self._access_event, id)
        if not event:
            return await self._wrapped["accept"](id, undo)
        if undo:
            raise Failure(f"nothing of the event {id} is accepted")
        service = views.find(self._watcher, {"service": str(event.get("service"))})
        exact, traits = document.entry_from_text(event.get("action"), event.get("entry"))
        changed = decisions.accept(
            service.footprint, id, exact, traits, bool(self._watcher.learner.kind_of(exact))
        )
        return await self._accepted(
            service, exact.action, exact.show(), changed, event.get("key", "")
        )

    def _access_event(self, id: str) -> LoggedEvent | None:
        try:
            event = self._context.history.event(id)
        except Failure:
            return None
        return event if event["type"] == "new_access" else None

    async def _accepted(
        self, service: Watched, action: str, target: str, changed: bool, key: str = ""
    ) -> AcceptedAccess:
        watcher, warnings = self._watcher, []
        await self._put_in_force(service)
        try:
            await watcher.save()
        except Failure as error:
            warnings.append(f"this is in force, but not yet saved: {error}")
        entry = watcher.session.catalog.by_key(key)
        profile = describe(watcher.session, entry) if entry else None
        return AcceptedAccess(
            views.describe_one(watcher, service), action, target, changed, warnings, profile
        )

    async def export(self, format: str = "profile", **target: Unpack[ServiceTarget]) -> object:
        if not (service := self._named(target)):
            return await self._profiles.export(format, **_without_service(target))
        programs = views.programs_of(self._watcher, service)
        if format != "profile":
            return await self._profiles.export_entries(format, programs)
        footprint = document.to_document(service.footprint)
        documents = [await self._profiles.export_entries(format, [each]) for each in programs]
        return footprint | {"programs": documents}

    async def import_(
        self, profile: dict[str, object], replace: bool = False, **target: Unpack[ServiceTarget]
    ) -> object:
        if profile.get("format") != document.FORMAT:
            if target.get("service") is not None:
                raise BadInput(
                    "this is one program's profile; a service takes what export --service wrote"
                )
            return await self._profiles.import_(profile, replace, **_without_service(target))
        watcher, programs = self._watcher, profile.get("programs", [])
        try:
            incoming = document.from_document(profile)
            if not isinstance(programs, list):
                raise BadInput("its programs are not a list")
        except BadInput as error:
            raise BadInput(f"cannot import this footprint: {error}") from error
        records = list(map(self._profiles.read_import, programs))
        known = (
            views.find(watcher, target)
            if is_given(target)
            else watcher.registry.get(incoming.identity.id)
        )
        if not (service := known or watcher.registry.admit(Footprint(incoming.identity))):
            raise Failure("there is no room for another service")
        if replace:
            decisions.reset(service.footprint)
        watcher.learner.lost_entries += decisions.merge(service.footprint, incoming)
        await self._put_in_force(service)
        profiles: list[Profile] = [
            await self._profiles.import_record(each, replace, {}) for each in records
        ]
        summary = asdict(views.describe_one(watcher, service))
        return ImportedService(**summary, merged=bool(known) and not replace, profiles=profiles)
