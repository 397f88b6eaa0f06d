#include "analysis/topology.h"

#include <ATen/ops/cdist.h>
#include <ATen/ops/full_like.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <vector>

namespace chmc {
namespace {

constexpr int64_t kNeighbours = 32;
constexpr size_t kKeptIntervals = 64;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

using Matrix = std::vector<std::vector<double>>;

/// [points, points]: the distance where either point is among the other's nearest, and else infinity.
Tensor neighbour_graph(const Tensor& points) {
  const Tensor distances = at::cdist(points, points).fill_diagonal_(kInfinity);
  const auto [lengths, neighbours] = distances.topk(std::min(kNeighbours, points.size(0) - 1), 1, /*largest=*/false);
  const Tensor directed = at::full_like(distances, kInfinity).scatter_(1, neighbours, lengths);
  return directed.minimum(directed.t()).contiguous();
}

double lifetime(const Interval& interval) { return interval.second - interval.first; }

int64_t alive_at(const Diagram& diagram, double scale) {
  return std::ranges::count_if(diagram, [&](const Interval& one) { return one.first <= scale && scale < one.second; });
}

Diagram longest_finite(Diagram diagram) {
  std::erase_if(diagram, [](const Interval& interval) { return std::isinf(interval.second); });
  std::ranges::stable_sort(diagram, std::greater(), lifetime);
  diagram.resize(std::min(diagram.size(), kKeptIntervals));
  return diagram;
}

/// The least total cost of giving each row of a square matrix a column of its own. Rows join one at a time, each along
/// a shortest augmenting path (the Hungarian method, with prices on the columns).
class Assignment {
 public:
  explicit Assignment(const Matrix& costs) : costs_(costs), size_(costs.size()), prices_(size_), owners_(size_, size_) {
    for (size_t row = 0; row < size_; ++row) add(row);
  }

  double cost() const {
    double total = 0;
    for (size_t column = 0; column < size_; ++column) total += costs_[owners_[column]][column];
    return total;
  }

 private:
  double net_cost(size_t row, size_t column) const { return costs_[row][column] + prices_[column]; }

  void add(size_t new_row) {
    std::vector<double> distances(size_, kInfinity);
    std::vector<size_t> came_from(size_);
    std::vector<bool> settled(size_);
    size_t column = size_;
    for (size_t row = new_row; row != size_; row = owners_[column]) {
      const double start = column == size_ ? 0 : distances[column] - net_cost(row, column);
      size_t nearest = size_;
      for (size_t next = 0; next < size_; ++next) {
        if (settled[next]) continue;
        if (const double distance = start + net_cost(row, next); distance < distances[next]) {
          distances[next] = distance;
          came_from[next] = column;
        }
        if (nearest == size_ || distances[next] < distances[nearest]) nearest = next;
      }
      column = nearest;
      settled[column] = true;
    }
    // With these prices every row, once moved along the path, holds a column that is cheapest for it.
    for (size_t other = 0; other < size_; ++other) {
      if (settled[other]) prices_[other] += distances[column] - distances[other];
    }
    for (; column != size_; column = came_from[column]) {
      owners_[column] = came_from[column] == size_ ? new_row : owners_[came_from[column]];
    }
  }

  const Matrix& costs_;
  size_t size_;  // also stands for no row, and for no column
  std::vector<double> prices_;
  std::vector<size_t> owners_;  // the row of each column
};

}  // namespace

Json measure_topology(const Tensor& points) {
  const Tensor graph = neighbour_graph(points.to(at::kCPU, at::kDouble));
  Matrix lengths;
  for (const Tensor& row : graph.unbind()) {
    const auto values = elements<double>(row);
    lengths.emplace_back(values.begin(), values.end());
  }
  const auto [pieces, loops] = persistence_of(lengths);
  const double scale = to_number(graph.amin(1).quantile(0.5));
  return {{"epsilon", scale},
          {"b0", alive_at(pieces, scale)},
          {"b1", alive_at(loops, scale)},
          {"h0", longest_finite(pieces)},
          {"h1", longest_finite(loops)}};
}

double wasserstein(const Diagram& first, const Diagram& second) {
  // Each side is filled up with places on the diagonal, one for each interval of the other.
  const size_t size = first.size() + second.size();
  Matrix costs(size, std::vector<double>(size));
  for (size_t row = 0; row < size; ++row) {
    for (size_t column = 0; column < size; ++column) {
      if (row < first.size() && column < second.size()) {
        costs[row][column] = std::max(std::abs(first[row].first - second[column].first),
                                      std::abs(first[row].second - second[column].second));
      } else if (row < first.size() || column < second.size()) {
        costs[row][column] = lifetime(row < first.size() ? first[row] : second[column]) / 2;
      }
    }
  }
  return Assignment(costs).cost();
}

}  // namespace chmc
