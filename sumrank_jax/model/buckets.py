"""The sizes that arrays are padded to, which keep the set of compiled shapes small."""


def bucket(size: int, unit: int, steps: int = 4) -> int:
    """Round `size` up to a bucket: a multiple of `unit`, with at most `steps` buckets per doubling."""
    step = max(unit, (1 << max(size - 1, 1).bit_length() - 1) // steps // unit * unit)
    return max(unit, -(-size // step) * step)


def ladder(limit: int, unit: int, steps: int = 4) -> list[int]:
    """Every bucket below `limit`, then `limit`."""
    sizes = [0]
    while sizes[-1] < limit:
        sizes.append(min(limit, bucket(sizes[-1] + 1, unit, steps)))
    return sizes[1:]
