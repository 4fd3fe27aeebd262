"""Dealing groups of sequences to splits by their ratios. Hashes, unlike random generators, never change."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping


def _hash(seed: int, text: str) -> bytes:
    return hashlib.sha256(f"{seed}:{text}".encode()).digest()


def deal(groups: Iterable[str], ratios: Mapping[str, float], seed: int, held: Mapping[str, str]) -> dict[str, str]:
    """Give a split to each group that is not `held` in one, in numbers as near the ratios as leaves no split empty."""
    new = sorted(set(groups) - held.keys(), key=lambda group: _hash(seed, group))
    quotas = {split: (len(new) + len(held)) * ratio / sum(ratios.values()) for split, ratio in sorted(ratios.items())}
    before = Counter(held.values())
    counts = {split: before[split] for split in quotas}
    for _ in new:
        counts[max(quotas, key=lambda split: (not counts[split], quotas[split] - counts[split]))] += 1
    splits = [split for split, count in counts.items() for _ in range(count - before[split])]
    return {**held, **dict(zip(new, splits, strict=True))}


def deal_in_turn(
    groups: Iterable[str], ratios: Mapping[str, float], seed: int, held: Mapping[str, str]
) -> dict[str, str]:
    """Deal like `deal`, but one group after another, so that no group's split depends on those that come later."""
    dealt, counts = dict(held), Counter(held.values())
    shares = {split: ratio / sum(ratios.values()) for split, ratio in sorted(ratios.items())}
    for group in groups:
        if group not in dealt:
            turn = len(dealt) + 1
            lacking = {split: max(0.0, turn * share - counts[split]) for split, share in shares.items()}
            weights = {split: 1.0 for split in shares if not counts[split]} or lacking
            # A race in which each split wins in proportion to its weight, and one that lacks a whole group for certain.
            draws = {split: (int.from_bytes(_hash(seed, f"{turn}:{split}")[:6], "big") + 1) / 2**48 for split in shares}
            chances = {split: draws[split] ** (1 / weight) if weight else -1 for split, weight in weights.items()}
            dealt[group] = max(weights, key=lambda split: (weights[split] > 1, chances[split]))
            counts[dealt[group]] += 1
    return dealt
