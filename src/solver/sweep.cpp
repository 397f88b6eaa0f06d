#include "solver/sweep.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/linalg_solve_triangular.h>

#include <algorithm>
#include <vector>

#include "base/progress.h"

namespace chmc {
namespace {

constexpr int64_t kMostBands = 32;  // feeds all but about a thirty-second of what single rows would

/// Positions [first, first + count) of a sweep's order.
struct Span {
  int64_t first;
  int64_t count;

  Tensor of(const Tensor& tensor, int64_t dimension) const { return tensor.narrow(dimension, first, count); }
  Tensor square_of(const Tensor& matrix) const { return of(of(matrix, 0), 1); }
  int64_t end() const { return first + count; }
  Span before() const { return {.first = 0, .count = first}; }
};

std::vector<Span> panels_of(const Metric& columns, const Tiling& tiling) {
  const Tensor on_cpu = columns.order.cpu();
  const auto order = elements<int64_t>(on_cpu);
  std::vector<Span> panels;
  for (int64_t j = 0; j < std::ssize(order); ++j) {
    const bool joins = j > 0 && panels.back().count < tiling.width &&
                       (tiling.group == 0 || order[j] / tiling.group == order[j - 1] / tiling.group);
    if (!joins) panels.push_back({.first = j, .count = 0});
    ++panels.back().count;
  }
  return panels;
}

std::vector<Span> bands_of(const Metric& rows, const Tiling& tiling) {
  const int64_t count = rows.order.size(0);
  const int64_t least = rows.feedback.defined() ? std::max<int64_t>(32, count / kMostBands) : count;
  const int64_t height = ceil_divide(least, tiling.row_multiple) * tiling.row_multiple;
  std::vector<Span> bands;
  for (int64_t first = 0; first < count; first += height) {
    bands.push_back({.first = first, .count = std::min(height, count - first)});
  }
  return bands;
}

/// [earlier.count, span.count]: how the errors of earlier positions move the best values for all of a span.
Tensor feedback_into(const Metric& metric, Span earlier, Span span) {
  return at::linalg_solve_triangular(span.square_of(metric.feedback), span.of(earlier.of(metric.feedback, 0), 1),
                                     /*upper=*/true, /*left=*/false, /*unitriangular=*/true);
}

/// The panels' targets. A product for each panel would read all earlier errors from memory for a few columns' sake, so
/// in a wide matrix those before a stretch of panels are fed into all of it at once.
class PanelTargets {
 public:
  PanelTargets(const Metric& columns, const std::vector<Span>& panels) : columns_(columns), panels_(panels) {}

  /// In turn for each panel. `state` [columns, rows] has the errors before the panel, and the weights from it on.
  Tensor next(size_t index, const Tensor& state) {
    const Span panel = panels_[index];
    if (!columns_.feedback.defined()) return panel.of(state, 0).clone();
    if (panel.first == stretch_.end()) start_stretch(index, state);
    const Span near{.first = stretch_.first, .count = panel.first - stretch_.first};
    const Tensor own = panel.of(state, 0);
    const Tensor weights = near.first > 0 ? own + from_afar_.narrow(0, near.count, panel.count) : own;
    return near.count > 0 ? at::addmm(weights, feedback_into(columns_, near, panel).t(), near.of(state, 0))
                          : weights.clone();
  }

 private:
  void start_stretch(size_t index, const Tensor& state) {
    constexpr int64_t kNarrowMatrix = 2048;
    constexpr int64_t kStretch = 256;
    const int64_t wanted = state.size(0) > kNarrowMatrix ? kStretch : kNarrowMatrix;
    stretch_ = {.first = stretch_.end(), .count = 0};
    std::vector<Tensor> feedback;
    for (; index < panels_.size() && stretch_.count < wanted; ++index) {
      stretch_.count += panels_[index].count;
      if (stretch_.first > 0) feedback.push_back(feedback_into(columns_, stretch_.before(), panels_[index]));
    }
    if (stretch_.first > 0) from_afar_ = at::cat(feedback, 1).t().mm(stretch_.before().of(state, 0));
  }

  const Metric& columns_;
  const std::vector<Span>& panels_;
  Span stretch_{.first = 0, .count = 0};
  Tensor from_afar_;  // [stretch, rows]
};

/// Rounds the panels of one matrix, band by band.
class PanelRounder {
 public:
  PanelRounder(Rounder& rounder, const Metric& rows, const Tiling& tiling)
      : rounder_(rounder), rows_(rows), bands_(bands_of(rows, tiling)) {
    for (const Span& band : bands_)
      feedback_.push_back(band.first > 0 ? feedback_into(rows, band.before(), band) : Tensor());
  }

  /// `panel` has all rows. Returns its target less the stored values, and in `own` the part of that which each
  /// band's own rounding caused.
  Tensor errors(const Tile& panel, Tensor& own) {
    if (bands_.size() == 1) return own = panel.target - rounder_.round(panel);
    Tensor errors = at::empty_like(panel.target);
    own = at::empty_like(panel.target);
    Tile tile = panel;
    for (size_t index = 0; index < bands_.size(); ++index) {
      const Span band = bands_[index];
      const Tensor target = band.of(panel.target, 1);
      tile.target = index == 0 ? target.contiguous() : at::addmm(target, band.before().of(errors, 1), feedback_[index]);
      tile.rows = band.of(rows_.order, 0);
      const Tensor values = rounder_.round(tile);
      band.of(errors, 1).copy_(target - values);
      band.of(own, 1).copy_(tile.target - values);
    }
    return errors;
  }

 private:
  Rounder& rounder_;
  const Metric& rows_;
  std::vector<Span> bands_;
  std::vector<Tensor> feedback_;
};

}  // namespace

Tensor row_costs(const Metric& rows, const Tiling& tiling) {
  if (!rows.feedback.defined()) return rows.unordered(rows.pivots);
  std::vector<Tensor> costs;
  for (const Span& band : bands_of(rows, tiling)) {
    costs.push_back(band.square_of(rows.feedback).square().mv(band.of(rows.pivots, 0)));
  }
  return rows.unordered(at::cat(costs));
}

Swept sweep(const Tensor& weights, const Metric& columns, const Metric& rows, const Grid& grid, bool strict) {
  const Tiling tiling = grid.tiling();
  const Tensor costs = row_costs(rows, tiling);
  const auto rounder =
      grid.start({.weights = weights, .row_weights = costs, .column_weights = columns.unordered(columns.pivots)});
  PanelRounder panel_rounder(*rounder, rows, tiling);

  // One column in each row, in the sweep's order. A panel's weights turn into its errors as it is rounded.
  const Tensor state = (rows.feedback.defined() ? weights.index_select(0, rows.order) : weights)
                           .t()
                           .contiguous()
                           .index_select(0, columns.order);
  const Tensor row_losses = at::zeros_like(costs);
  const std::vector<Span> panels = panels_of(columns, tiling);
  PanelTargets targets(columns, panels);
  for (size_t index = 0; index < panels.size(); ++index) {
    check_for_stop();
    const Span panel = panels[index];
    const Tensor identity = at::eye(panel.count, weights.options());
    const Tensor within = columns.feedback.defined() ? panel.square_of(columns.feedback).contiguous() : identity;
    const Tile tile{.target = targets.next(index, state),
                    .feedback = strict ? within : identity,
                    .pivots = panel.of(columns.pivots, 0),
                    .columns = panel.of(columns.order, 0),
                    .rows = rows.order};
    Tensor own_errors;
    panel.of(state, 0).sub_(tile.target).add_(panel_rounder.errors(tile, own_errors));
    row_losses.addmv_(within.t().mm(own_errors).square_().t(), tile.pivots);
  }
  return {.encoded = rounder->finish(),
          .loss = to_number(rows.unordered(row_losses).to(at::kDouble).dot(costs.to(at::kDouble))) / 2};
}

Swept round_to_nearest(const Tensor& weights, const Grid& grid) {
  const auto alike = [&](int64_t count) { return Metric::diagonal(at::ones({count}, weights.options())); };
  return sweep(weights, alike(weights.size(1)), alike(weights.size(0)), grid);
}

}  // namespace chmc
