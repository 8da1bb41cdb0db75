"""The firewall's event."""

from ebph.events.types import Event


class InterfaceChanged(Event, tag="interface"):
    """The firewall attached to an interface, or could not."""

    interface: str
    mode: str | None
    problem: str | None
