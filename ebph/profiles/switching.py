"""`on` and `off`: attaching and detaching the hooks that see each call."""

import time

from ebph import _running
from ebph.kernel.loader.layout import const
from ebph.profiles import upgrades
from ebph.profiles.session import Session


async def switch_on(session: Session) -> None:
    await session.background.run(_attach, session)


def _attach(session: Session) -> None:
    monitor, settings = session.monitor, session.monitor.settings
    if not monitor.has_call_hooks():
        pause = time.monotonic_ns() - settings.paused_at if settings.paused_at else 0
        monitor.configure(
            paused=settings.paused + pause, paused_at=0, generation=settings.generation + 1
        )
    monitor.configure(monitoring=1)
    session.adopter.adopt_all()
    monitor.attach_call_hooks()
    for thread in monitor.tables.threads():
        entry = session.catalog.entry(thread.profile) if thread.pid == thread.tid else None
        if entry and not entry.run_by:
            session.catalog.note_run_by(entry, _running.link_run_by(thread.pid))
        if entry and thread.root == const.ROOT_HOST:
            upgrades.note_running_libraries(entry, thread.pid)


async def switch_off(session: Session) -> None:
    def detach() -> None:
        session.monitor.detach_call_hooks()
        if session.monitor.is_monitoring:
            session.monitor.configure(monitoring=0, paused_at=time.monotonic_ns())

    await session.background.run(detach)
    session.listener.switched_off()
    if session.store:
        await session.save()


async def reattach(session: Session) -> bool:
    """Puts the call hook behind any other. Returns whether calls are watched at all."""

    def if_monitoring() -> bool:
        if session.monitor.is_monitoring:
            session.monitor.reattach_call_hook()
        return session.monitor.is_monitoring

    return await session.background.run(if_monitoring)
