"""The fleet's streams and subjects, and who may write to each. See docs/architecture.md."""

from typing import NamedTuple

from ebph._times import DAY, MINUTE, SECOND

# Bans are kept apart by how long they last, in seconds. A new host then need not read a month of
# short ones, and those cannot push a long one out.
LIFETIMES = {"hour": 3600, "day": 86400, "month": 30 * 86400}
LONGEST_BAN = LIFETIMES["month"]
_MOST_HOSTS = 100_000
_ROOM_FOR_HEADERS = 512


class Stream(NamedTuple):
    """A JetStream stream. A host writes to the subjects in it that end in its own name."""

    name: str
    subjects: str
    largest: int  # message, in bytes
    limits: dict[str, object]

    def config(self, replicas: int) -> dict[str, object]:
        return {
            "name": self.name,
            "subjects": [self.subjects],
            "storage": "file",
            "num_replicas": replicas,
            "max_msg_size": self.largest + _ROOM_FOR_HEADERS,
            "duplicate_window": 10 * MINUTE,
            **self.limits,
        }


_LATEST_OF_EACH = {"max_msgs_per_subject": 1, "max_msgs": _MOST_HOSTS, "max_age": 30 * DAY}
BANS = Stream(
    "EBPH_BANS",
    "ebph.bans.*.*",
    16 << 10,
    {"max_msgs_per_subject": 10_000, "max_msgs": 50_000_000, "max_age": LONGEST_BAN * SECOND},
)
HOSTS = Stream("EBPH_HOSTS", "ebph.hosts.*", 1 << 10, {**_LATEST_OF_EACH})
INCIDENTS = Stream("EBPH_INCIDENTS", "ebph.incidents.*", 1000 << 10, {**_LATEST_OF_EACH})
# Nothing may push an administrator's order out.
ORDERS = Stream("EBPH_ORDERS", "ebph.orders.>", 1000 << 10, {"max_msgs": 10**6, "discard": "new"})
MODULES = Stream(
    "EBPH_MODULES", "ebph.modules.*.*", 1000 << 10, _LATEST_OF_EACH | {"max_msgs": 1000}
)
STREAMS = (ORDERS, BANS, HOSTS, INCIDENTS, MODULES)


def token_of(name: str) -> str:
    """Returns a host's name as one word of a subject."""
    return name.replace(".", "~")


def name_in(subject: str) -> str:
    return subject.rpartition(".")[2].replace("~", ".")


def subject_of(kind: str, name: str) -> str:
    """Returns a host's own subject of a kind such as `hosts` or `bans.day`."""
    return f"ebph.{kind}.{token_of(name)}"


def inbox_of(name: str) -> str:
    return f"_INBOX.{token_of(name)}"


def host_permissions(name: str) -> dict[str, object]:
    """Returns all that a host's credential allows. Its readers bear its name too."""
    own = token_of(name)
    kinds = ("bans.*", "hosts", "incidents", "modules.*", "answers.*")
    writes = [subject_of(kind, name) for kind in kinds]
    api = [
        *(f"STREAM.CREATE.{stream.name}" for stream in STREAMS),
        *("STREAM.INFO.*", f"STREAM.MSG.GET.{HOSTS.name}"),
        *(f"CONSUMER.{verb}.*.{own}" for verb in ("CREATE", "DELETE", "MSG.NEXT")),
    ]
    return {
        "pub": {"allow": [*writes, *(f"$JS.API.{each}" for each in api)]},
        "sub": {"allow": [f"{inbox_of(name)}.>", subject_of("questions", name)]},
    }
