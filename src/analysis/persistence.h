#pragma once

#include <array>
#include <utility>
#include <vector>

namespace chmc {

/// The birth and the death of a feature; the death may be infinite.
using Interval = std::pair<double, double>;
using Diagram = std::vector<Interval>;

/// H0 and H1, over Z/2, of the clique complex of a graph. `lengths` is symmetric, and infinite where there is no edge.
std::array<Diagram, 2> persistence_of(const std::vector<std::vector<double>>& lengths);

}  // namespace chmc
