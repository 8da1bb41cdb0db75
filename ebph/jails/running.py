"""The jails of a daemon that has been given some, and their place in the firewall."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from ebph._errors import Failure, explain_os_error
from ebph.feature import Cause, Context, FailedInForce
from ebph.firewall.feature import Firewall
from ebph.jails.loading import load_jails
from ebph.jails.settings import JailsConfig
from ebph.jails.stage import JailStage
from ebph.jails.supervisor import Supervisor
from ebph.jails.views import JailEntries, JailViews


class RunningJails:
    """Loads each new plan, gives the filter its stage, and then has the supervisor run the plan."""

    def __init__(self, context: Context, firewall: Firewall) -> None:
        self.supervisor = Supervisor(context, firewall.filtering.clear_cache)
        self.views = JailViews(self.supervisor, context.events)
        self._config = JailsConfig()
        self._firewall = firewall
        firewall.entry_sources.append(JailEntries(self.supervisor))

    @contextlib.asynccontextmanager
    async def change(self, new: JailsConfig, cause: Cause) -> AsyncIterator[None]:
        plan = self.supervisor.plan
        if cause.is_reload or new != self._config:
            plan = await asyncio.to_thread(load_jails, new, None if cause.is_start else plan)
        self.supervisor.prepare(plan)
        self._firewall.propose(JailStage, JailStage.of(plan, self.supervisor.maps))
        yield
        self._config = new
        try:
            await self.supervisor.switch_to(plan, anew=cause.is_reload)
        except Failure as error:
            raise FailedInForce(str(error)) from error
        except OSError as error:
            raise FailedInForce(explain_os_error(error)) from error

    def warnings(self) -> list[str]:
        return [*self.views.warnings(), *self.supervisor.plan.unsupported]
