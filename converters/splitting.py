"""Seeded splits that keep related sequences together."""

import hashlib
from collections.abc import Iterable, Mapping


def deal(groups: Iterable[str], ratios: Mapping[str, float], seed: int) -> dict[str, str]:
    """Give each group a split, in numbers as near the ratios as leaves no split empty."""
    # A hash, unlike a random generator, orders them the same in every version of every library.
    shuffled = sorted(set(groups), key=lambda group: hashlib.sha256(f"{seed}:{group}".encode()).digest())
    quotas = {split: len(shuffled) * ratio / sum(ratios.values()) for split, ratio in sorted(ratios.items())}
    counts = dict.fromkeys(quotas, 1)
    for _ in range(len(shuffled) - len(counts)):
        counts[max(quotas, key=lambda split: quotas[split] - counts[split])] += 1
    splits = [split for split, count in counts.items() for _ in range(count)]
    return dict(zip(shuffled, splits, strict=True))
