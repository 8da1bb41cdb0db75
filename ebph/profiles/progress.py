"""How far a profile has come toward normal. The conditions are those of bpf/monitor/states.c."""

from ebph._times import FOREVER
from ebph.kernel.loader.layout import const, struct

_FROZEN = (const.STATE_FROZEN, const.STATE_PROBATION_FROZEN)


def is_frozen(profile: struct.profile) -> bool:
    return profile.state in _FROZEN


def quiet_calls_needed(profile: struct.profile, settings: struct.settings) -> int:
    """Returns how many calls must pass after a profile's last new pair for it to freeze."""
    before = max(0, profile.train_count - profile.last_mod_count)
    return int(max(3 * before + 1, settings.min_stable_calls))


def wait_left(profile: struct.profile, clock: int) -> int | None:
    """Returns the nanoseconds that a frozen profile still waits, or None if it waits for ever."""
    return None if profile.normal_time >= FOREVER // 4 * 3 else max(0, profile.normal_time - clock)


def fraction(profile: struct.profile, settings: struct.settings, clock: int) -> float:
    """Returns how far a profile has come toward normal, from 0 to 1.

    Freezing is the first half of the way, and waiting the second.
    """
    if profile.state == const.STATE_NORMAL:
        return 1.0
    if not is_frozen(profile):
        return float(min(1, profile.last_mod_count / quiet_calls_needed(profile, settings)) / 2)
    left = wait_left(profile, clock)
    wait = settings.upgrade_wait if profile.upgraded else settings.normal_wait
    return 0.5 if left is None else float(1 - left / max(left, wait, 1) / 2)
