"""The one list of features, and what follows from it."""

from typing import Any

from ebph._options import Options
from ebph.bans.events import BAN_EVENTS
from ebph.config.schema import Config, Schema
from ebph.daemon.logs import Logs
from ebph.daemon.metrics import Metrics
from ebph.events.types import DAEMON_EVENTS, Event
from ebph.feature import Feature
from ebph.firewall.feature import Firewall
from ebph.fleet.feature import Fleet
from ebph.floods.feature import Floods
from ebph.footprints.feature import Footprints
from ebph.incidents.feature import Incidents
from ebph.jails.feature import Jails
from ebph.profiles.feature import Profiles
from ebph.response.feature import Response
from ebph.signatures.feature import Signatures

# A feature comes after any that it builds on. Settings go into force in this order.
FEATURES: list[type[Feature[Any, Any]]] = [
    Profiles,
    Response,
    Footprints,
    Incidents,
    Firewall,
    Floods,
    Signatures,
    Jails,
    Fleet,
    Logs,
    Metrics,
]

SCHEMA = Schema(feature.settings for feature in FEATURES)
EVENTS: list[type[Event]] = [
    *(type for feature in FEATURES for type in feature.events),
    *BAN_EVENTS,
    *DAEMON_EVENTS,
]


def read_config(options: Options) -> Config:
    given = options.config_file
    return SCHEMA.load(given or options.paths.config, required=bool(given))


def check_config(config: Config) -> None:
    """Raises Failure if a daemon could not start with this configuration."""
    for feature in FEATURES:
        feature.check(SCHEMA.build(config, feature.settings))
