"""The travelling salesman's exact answer."""

from collections.abc import Sequence

import numpy as np


def tour_length(distances: np.ndarray, tour: Sequence[int]) -> float:
    return float(distances[tour, np.roll(tour, -1)].sum())


def shortest_tour(distances: np.ndarray) -> list[int]:
    """Dantzig, Fulkerson and Johnson's integer programme: two edges at each city, and no subtour that has come up."""
    from scipy.optimize import Bounds, LinearConstraint, milp
    from scipy.sparse.csgraph import connected_components, depth_first_order

    cities = np.arange(len(distances))
    starts, ends = np.triu_indices(len(cities), 1)
    constraints = [LinearConstraint((starts == cities[:, None]) | (ends == cities[:, None]), 2, 2)]
    while True:
        costs, exact = distances[starts, ends], {"mip_rel_gap": 0}
        taken = milp(costs, integrality=1, bounds=Bounds(0, 1), constraints=constraints, options=exact).x > 0.5
        joined = np.zeros(distances.shape)
        joined[starts[taken], ends[taken]] = 1
        count, loop = connected_components(joined, directed=False)
        if count == 1:
            return depth_first_order(joined, 0, directed=False)[0].tolist()
        inside = (loop[starts] == loop[ends]) & (loop[starts] == np.arange(count)[:, None])  # [loops, edges]
        constraints.append(LinearConstraint(inside, 0, np.bincount(loop) - 1))
