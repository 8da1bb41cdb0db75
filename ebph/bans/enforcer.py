"""What automatic bans need of the firewall, which builds on them and so cannot be imported."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from ebph._addresses import Span


class Enforcer(Protocol):
    """The firewall's block and allow lists, as automatic bans use them."""

    def is_filtering(self) -> bool:
        """Returns whether any interface is filtered."""

    def never_ban(self) -> Sequence[Span]:
        """Returns firewall.never_ban."""

    async def is_allowed(self, prefix: Span) -> bool:
        """Returns whether any allow list covers the prefix."""

    async def allowed(self, newest: int) -> list[Span]:
        """Returns firewall.allow, and so many of the entries that were allowed at run time."""

    async def ban(self, address: Span, reason: str, duration: int, share: float) -> float | None:
        """Blocks the address. Returns when that ends, which an earlier entry may put later.

        It fails once the lists are fuller than this `share`.
        """

    async def still_blocked(self, addresses: Iterable[Span]) -> set[Span]:
        """Returns the addresses that have a block entry of their own in force."""
