"""The score from which a profile's anomalies are high. docs/detection.md gives the reasons."""

from collections.abc import Sequence

from ebph.kernel.loader.layout import const, struct

AUTO = 0
LEAST_THRESHOLD = 32
MOST_THRESHOLD = 256
_SHARE_ALARMING = 0.0075  # under the 1% not to be exceeded, since this is an estimate
_OUTLIERS = 2
# In training a pair is new only once; against `test` it is missing each time that it comes.
_REPEATS = 1.5


def surprises_of(profile: struct.profile) -> tuple[tuple[int, int], ...]:
    """Returns the number and the peak of each episode that the kernel kept, oldest first."""
    kept = filter(None, profile.surprises)
    return tuple(sorted(divmod(each, 1 << const.SURPRISE_EPISODE) for each in kept))


def calibrate(episodes: int, surprises: Sequence[tuple[int, int]]) -> int:
    """Returns a threshold just above what nearly all of the later half of the episodes reached."""
    since = episodes // 2
    if len(surprises) == const.SURPRISES:  # older ones may have been overwritten
        since = max(since, surprises[0][0])
    peaks = sorted((peak for number, peak in surprises if number >= since), reverse=True)
    allowed = int(max(0, episodes - since) * _SHARE_ALARMING) + _OUTLIERS
    threshold = int(peaks[allowed] * _REPEATS) + 1 if allowed < len(peaks) else 0
    return min(max(threshold, LEAST_THRESHOLD), MOST_THRESHOLD)


def high_score(profile: struct.profile | None, setting: int) -> int:
    if setting != AUTO:
        return setting
    return calibrate(profile.episodes, surprises_of(profile)) if profile else LEAST_THRESHOLD
