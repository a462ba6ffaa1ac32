"""Poker hands dealt at random, laid out like the UCI Poker Hand data (Cattral and Oppacher)."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from ic_tool.core.choices import Split
from ic_tool.core.hashing import shuffle_keys
from ic_tool.data.sources.array_files import Arrays
from ic_tool.data.sources.arrays import ArraySource

HANDS = {Split.TRAIN: 650_000, Split.TEST: 200_000}
CLASSES = (
    *("nothing", "one pair", "two pairs", "three of a kind", "straight"),
    *("flush", "full house", "four of a kind", "straight flush", "royal flush"),
)
_CLASS_BY_EQUAL_PAIRS = np.array([0, 1, 2, 3, 6, -1, 7])  # of the ten pairs of cards, how many share a rank


def poker_source(split: Split) -> ArraySource:
    def arrays() -> Arrays:
        hands = deal(HANDS[split], seed=list(Split).index(split))
        return {
            "x": lambda: hands.astype(np.float32),
            "y": lambda: classify(hands),
            "classes": lambda: np.array(CLASSES),
        }

    return ArraySource(f"poker {split}", arrays, named_classes=True)


def deal(count: int, seed: int) -> NDArray[np.uint8]:
    """(count, 10): a suit from 1 to 4 and a rank from 1 (ace) to 13 (king), five times."""
    orderings = 52 * 51 * 50 * 49 * 48
    draws = (shuffle_keys(count, seed, "poker") % np.uint64(orderings)).astype(np.uint32)
    cards = np.empty((5, count), dtype=np.uint8)
    for card in range(5):
        draws, cards[card] = np.divmod(draws, np.uint32(52 - card))
    # Each card was drawn by its place among those left; put the earlier ones back to find its place in the deck.
    for card in reversed(range(4)):
        cards[card + 1 :] += cards[card + 1 :] >= cards[card]
    hands = np.empty((count, 10), dtype=np.uint8)
    hands[:, 0::2], hands[:, 1::2] = (cards // 13 + 1).T, (cards % 13 + 1).T
    return hands


def classify(hands: NDArray[np.uint8]) -> NDArray[np.int64]:
    suits, ranks = np.ascontiguousarray(hands[:, 0::2].T), np.ascontiguousarray(hands[:, 1::2].T)
    equal_pairs = np.sum([one == other for one, other in combinations(ranks, 2)], axis=0, dtype=np.uint8)
    flush = (suits == suits[0]).all(axis=0)
    ace_high = (equal_pairs == 0) & ((ranks == 1) | (ranks >= 10)).all(axis=0)
    straight = ace_high | ((equal_pairs == 0) & (ranks.max(axis=0) - ranks.min(axis=0) == 4))
    return np.select(
        [flush & ace_high, flush & straight, flush, straight], [9, 8, 5, 4], _CLASS_BY_EQUAL_PAIRS[equal_pairs]
    )
