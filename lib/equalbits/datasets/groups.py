"""Images that belong together, and splits that keep them so. An image's group is the first row in that group."""

from collections.abc import Sequence

import numpy as np

from equalbits.files import Refusal


def of_values(values: np.ndarray) -> np.ndarray:
    _, firsts, places = np.unique(values, return_index=True, return_inverse=True)
    return firsts[places]


def linked(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The groups that result when each of the rows `first` is joined with its match in `second`."""
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(first), bool), (groups[first], groups[second])), shape=(len(groups),) * 2)
    return of_values(csgraph.connected_components(links, directed=False)[1][groups])


def any_shared(groups: np.ndarray | None) -> bool:
    return groups is not None and len(np.unique(groups)) < len(groups)


def deal(shuffled: np.ndarray, groups: np.ndarray, labels: np.ndarray, shares: Sequence[float]) -> list[np.ndarray]:
    """Deal whole groups out so that each piece gets about its share of every class. Returns each piece's rows.

    Large groups go first, and otherwise in the order `shuffled`. Each goes where it leaves the classes least full.
    """
    if len(shuffled) < len(shares):
        raise Refusal("The images fall into too few groups to fill four splits. Choose a `group` with more values.")
    sizes, order = np.bincount(groups), groups.argsort(kind="stable")
    ends, wanted = sizes.cumsum(), np.outer(shares, np.bincount(labels))
    held, pieces = np.zeros_like(wanted), np.empty(len(groups), int)
    for dealt, group in enumerate(shuffled[np.argsort(-np.log2(sizes[shuffled]).astype(int), kind="stable")]):
        rows = order[ends[group] - sizes[group] : ends[group]]
        classes, counts = np.unique(labels[rows], return_counts=True)
        fullness = ((held[:, classes] + counts / 2) / wanted[:, classes]) @ counts
        empty = ~held.any(1)
        piece = np.where(empty | (empty.sum() < len(shuffled) - dealt), fullness, np.inf).argmin()
        held[piece, classes] += counts
        pieces[rows] = piece
    return [np.flatnonzero(pieces == piece) for piece in range(len(shares))]
