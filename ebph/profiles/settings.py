"""The settings of profiles."""

from typing import Annotated, ClassVar, Literal

from ebph._times import DAY, MINUTE, SECOND
from ebph.config.kinds import about, count, duration, list_of, or_word
from ebph.config.nodes import nearest
from ebph.config.schema import Section
from ebph.events.settings import LogSettings
from ebph.kernel.loader.calls import call_names
from ebph.profiles.program_rules import Programs
from ebph.profiles.severity import AUTO

OnHigh = Literal["report", "refuse"]
_BILLION = 10**9
_LIMIT = count(0, _BILLION, may_be_never=True)


def _parse_call(text: str) -> str:
    if text.lower() not in call_names():
        raise ValueError(f"{text!r} is not a call; did you mean {nearest(text, call_names())!r}?")
    return text.lower()


class ProfileSettings(Section, frozen=True):
    """The `profiles` section of the settings: when a profile is normal, and how many are kept."""

    prefix: ClassVar[str] = "profiles."
    enabled: Annotated[bool, about("Learn and check system calls.")] = True
    normal_wait: Annotated[
        int, duration(), about("How long a profile stays frozen before it turns normal.")
    ] = 7 * DAY
    min_stable_calls: Annotated[
        int,
        about("Calls without a new pair that a profile needs to freeze.", ge=1, le=1000 * _BILLION),
    ] = 500
    anomaly_limit: Annotated[
        int,
        _LIMIT,
        about("More scattered anomalies than this within `normal_wait` start a probation."),
    ] = 30
    tolerize_limit: Annotated[int, _LIMIT, about("A burst with a higher LFC is never learned.")] = (
        12
    )
    upgrade_probation: Annotated[
        int, duration(), about("Stands in for `normal_wait` after a vouched upgrade.")
    ] = DAY
    high_score: Annotated[
        int,
        or_word(count(1, _BILLION, may_be_never=True), "auto", AUTO),
        about(
            "With a number, an anomaly is `high` from that score. `auto` weighs all the evidence."
        ),
    ] = AUTO
    ignore_calls: Annotated[
        tuple[str, ...],
        list_of(_parse_call),
        about(
            "Calls that a new or reset profile leaves out, since their timing is not the program's."
        ),
    ] = ("futex",)
    max_profiles: Annotated[
        int, about("Past this many, the least established profiles are evicted.", ge=10, le=15000)
    ] = 12000
    save_interval: Annotated[
        int, duration(least=SECOND // 10), about("How often changed profiles are saved.")
    ] = 10 * MINUTE
    trace_clients: Annotated[
        bool, about("Follow requests through proxies and threads, to name an alert's client.")
    ] = True
    log_new_sequences: Annotated[bool, about("Log what training profiles learn.")] = False

    @property
    def ignored_ids(self) -> list[int]:
        return list(map(call_names().index, self.ignore_calls))


class AccessResponse(Section, frozen=True):
    """The one setting of response that footprints carry out."""

    prefix: ClassVar[str] = "response."
    on_high: Annotated[
        OnHigh,
        about("With `refuse`, an access that would be `high` fails, where the kernel can do that."),
    ] = "report"


class ProfilesConfig(Section, frozen=True):
    """All the settings that profiles depend on."""

    profiles: ProfileSettings = ProfileSettings()
    programs: Programs = ()
    log: LogSettings = LogSettings()
