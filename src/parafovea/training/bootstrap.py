"""Draw bootstrap samples of the training images."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from parafovea.data.batches import Indices
from parafovea.io.files import derive_seed


def draw_bootstrap_sample(labels: Indices, groups: Sequence[str], seed: int, index: int) -> Indices:
    """Return the sorted positions in `labels` of sample `index`, drawn with replacement.

    Whole groups are drawn, and an image whose group is "" is a group of its own. Each class is a
    stratum. Classes that share a group are one stratum, in which a rare class can be left out.
    """
    positions_by_group = defaultdict(list)
    for position, group in enumerate(groups):
        positions_by_group[group or position].append(position)
    stratum_by_class = np.arange(labels.max() + 1)
    for positions in positions_by_group.values():
        if len(positions) > 1:
            strata = stratum_by_class[labels[positions]]
            stratum_by_class[np.isin(stratum_by_class, strata)] = strata.min()
    groups_by_stratum = defaultdict(list)
    for positions in positions_by_group.values():
        groups_by_stratum[stratum_by_class[labels[positions[0]]]].append(positions)
    generator = np.random.default_rng(derive_seed("bootstrap", seed, index))
    sample: list[int] = []
    for members in groups_by_stratum.values():
        draws = generator.integers(len(members), size=len(members))
        sample += [position for draw in draws for position in members[draw]]
    return np.sort(sample)
