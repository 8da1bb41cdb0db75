"""The detection model, written the plain way, to check the kernel against."""


def pairs_of(calls, history=()):
    """The pairs that `calls` make, coming after `history`."""
    joined = [*history, *calls]
    return {
        (joined[position], joined[position - distance], distance)
        for position in range(len(history), len(joined))
        for distance in range(1, 9)
        if position >= distance
    }


def missing_pairs(calls, normal):
    """For each call, how many of its pairs are not in `normal`."""
    return [
        len(pairs_of([call], calls[max(0, position - 8) : position]) - normal)
        for position, call in enumerate(calls)
    ]


def peak_lfc_and_score(missing):
    frames = [missing[max(0, end - 128) : end] for end in range(1, len(missing) + 1)]
    return max(sum(map(bool, frame)) for frame in frames), max(map(sum, frames))
