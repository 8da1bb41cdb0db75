"""Running a text through a jail's filter, with the real scanner."""

from ebph.jails.replay import LogReplay


def matches(filter, text, **options):
    return list(LogReplay(filter).matches([text], **options))
