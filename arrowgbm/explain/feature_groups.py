"""The players of the Shapley game: each input, and each group of features that read several inputs.

The inputs of such a group share its contribution equally.
"""

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.features.feature import Feature

# Adds the contributions of (n_features, n_rows) feature values to its second argument.
type Accumulator = Callable[[np.ndarray, np.ndarray, ThreadPool], None]
MAX_BUFFER_VALUES = 1 << 21


class FeatureGroups:
    def __init__(self, features: Sequence[Feature], n_inputs: int) -> None:
        transforms = [feature.transform for feature in features]
        joint: dict[Hashable, tuple[int, ...]] = {
            transform.attribution_key: transform.sources
            for transform in transforms
            if len(transform.sources) > 1
        }
        joint_indices = {key: n_inputs + index for index, key in enumerate(joint)}
        self.n_inputs, self.n_groups = n_inputs, n_inputs + len(joint)
        self.indices = np.array(
            [joint_indices.get(item.attribution_key, item.source) for item in transforms], np.int32
        )
        self._joint_sources = list(joint.values())

    def map_to_inputs(self, accumulate: Accumulator) -> Accumulator:
        """Convert an attribution to groups into an attribution to inputs."""

        def accumulate_by_input(values: np.ndarray, out: np.ndarray, thread_pool: ThreadPool) -> None:
            axes = range(1, out.ndim - 1)
            shape = (*[self.n_groups] * len(axes), out.shape[-1])
            step = max(MAX_BUFFER_VALUES // math.prod(shape), 1)
            for start in range(0, len(out), step):
                chunk = out[start : start + step]
                contributions = np.zeros((len(chunk), *shape))
                accumulate(np.ascontiguousarray(values[:, start : start + step]), contributions, thread_pool)
                for axis in axes:
                    contributions = self._distribute(contributions.swapaxes(0, axis)).swapaxes(0, axis)
                chunk += contributions

        return accumulate_by_input if self._joint_sources else accumulate

    def _distribute(self, contributions: np.ndarray) -> np.ndarray:
        for group, sources in enumerate(self._joint_sources, self.n_inputs):
            for source in sources:
                contributions[source] += contributions[group] / len(sources)
        return contributions[: self.n_inputs]
