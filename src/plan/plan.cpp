#include "plan/plan.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/random.h"
#include "plan/allocate.h"
#include "plan/rate_control.h"

namespace chmc {
namespace {

/// Where the blocks' size is a matter of degree, a larger budget stops here, at the size of Q8_0.
constexpr double kMostBytesPerWeight = 8.5 / 8;

/// Predicts losses from how each grid does on Gaussian weights.
class LossModel {
 public:
  explicit LossModel(const SensitivityMap& sensitivities) : sensitivities_(sensitivities) {}

  double loss(const TensorSpec& spec, const Grid& grid) {
    const int64_t group = grid.tiling().group;
    const Trial& trial = trial_of(grid, group > 0 ? kTrialColumns : spec.columns());
    const auto found = sensitivities_.find(spec.name);
    if (found == sensitivities_.end()) return trial.loss_per_weight * static_cast<double>(spec.count());
    return trial.loss_per_exposure * found->second.exposure.at(group) * (spec.block < 0 ? kTableShare : 1);
  }

 private:
  static constexpr int64_t kTrialColumns = 512;
  static constexpr int64_t kTrialRows = 64;
  /// The columns of the embedding and head are not folded, so a few hold most of the exposure, and the scale search
  /// fits those closely. Sweeps have lost 0.1 to 0.45 of the prediction; a share that low is untried.
  static constexpr double kTableShare = 0.75;

  struct Trial {
    double loss_per_weight;
    double loss_per_exposure;
  };

  const Trial& trial_of(const Grid& grid, int64_t columns) {
    const auto [entry, fresh] = trials_.try_emplace({grid.name(), columns});
    if (!fresh) return entry->second;
    const RoundingTask task{.weights = Random(0).normal({kTrialRows, columns}),
                            .row_weights = at::ones({kTrialRows}),
                            .column_weights = at::ones({columns})};
    const double loss = round_to_nearest(task.weights, grid).loss;
    return entry->second = {.loss_per_weight = loss / static_cast<double>(task.weights.numel()),
                            .loss_per_exposure = loss / exposures(task).at(grid.tiling().group)};
  }

  const SensitivityMap& sensitivities_;
  std::map<std::pair<std::string, int64_t>, Trial> trials_;
};

/// What the budget has beyond the budgeted matrices that `counts` accepts.
template <typename Predicate>
int64_t budget_left(const PlanRequest& request, const Plan& plan, Predicate counts) {
  int64_t left = request.budget.value_or(0);
  for (size_t index = 0; index < plan.matrices.size(); ++index) {
    if (request.items[index].budgeted && counts(request.items[index])) left -= plan.matrices[index].bytes;
  }
  return left;
}

void choose_from_menus(const PlanRequest& request, const SensitivityMap& sensitivities, Plan& plan) {
  LossModel model(sensitivities);
  std::map<std::string, size_t> list_of_tie;
  std::vector<std::vector<Option>> lists;
  for (const PlanItem& item : request.items) {
    if (item.choices.size() < 2) continue;
    const auto [tie, fresh] = list_of_tie.try_emplace(item.tie, lists.size());
    if (fresh) lists.emplace_back(item.choices.size());
    for (size_t choice = 0; choice < item.choices.size(); ++choice) {
      lists[tie->second][choice].bytes += item.bytes_on(*item.choices[choice]);
      lists[tie->second][choice].loss += model.loss(item.spec, *item.choices[choice]);
    }
  }
  const std::vector<size_t> chosen =
      allocate(lists, budget_left(request, plan, [](const PlanItem& item) { return item.choices.size() < 2; }));
  for (size_t index = 0; index < request.items.size(); ++index) {
    const PlanItem& item = request.items[index];
    if (item.choices.size() < 2) continue;
    PlannedMatrix& matrix = plan.matrices[index];
    matrix.grid = item.choices[chosen[list_of_tie[item.tie]]];
    matrix.bytes = item.bytes_on(*matrix.grid);
    if (!sensitivities.empty()) matrix.predicted_kl = model.loss(item.spec, *matrix.grid);
  }
}

/// The study's rule: each layer takes the largest rank that keeps it within the common bits per weight, and at least 1.
void fill_with_rank(const PlanRequest& request, Plan& plan) {
  double weights = 0;
  for (const PlanItem& item : request.items) weights += item.low_rank ? static_cast<double>(item.spec.count()) : 0;
  const double bytes_per_weight = std::min(
      kMostBytesPerWeight,
      static_cast<double>(budget_left(request, plan, [](const PlanItem& item) { return !item.low_rank; })) / weights);
  for (size_t index = 0; index < request.items.size(); ++index) {
    if (!request.items[index].low_rank) continue;
    PlannedMatrix& matrix = plan.matrices[index];
    const int64_t per_rank = request.items[index].rank_bytes();
    const auto share = static_cast<int64_t>(bytes_per_weight * static_cast<double>(matrix.spec.count()));
    matrix.rank =
        std::clamp<int64_t>((share - matrix.bytes) / per_rank, 1, std::min(matrix.spec.rows(), matrix.spec.columns()));
    matrix.bytes += matrix.rank * per_rank;
  }
  // Where a rank of 1 is more than a narrow layer's share, the highest ranks pay for it.
  for (int64_t left = budget_left(request, plan, [](const PlanItem&) { return true; }); left < 0;) {
    const auto highest = std::ranges::max_element(plan.matrices, {}, &PlannedMatrix::rank);
    TORCH_INTERNAL_ASSERT(highest->rank > 1);
    const int64_t per_rank = request.items[highest - plan.matrices.begin()].rank_bytes();
    --highest->rank;
    highest->bytes -= per_rank;
    left += per_rank;
  }
}

/// What the flexible matrices take when those of the blocks are at their most, and the tables lose as little.
int64_t most_flexible_bytes(const Plan& plan, bool measured) {
  const auto most_of = [](const PlannedMatrix& matrix) {
    return static_cast<int64_t>(kMostBytesPerWeight * static_cast<double>(matrix.spec.count()));
  };
  Plan blocks;
  for (const PlannedMatrix& matrix : plan.matrices) {
    if (!matrix.flexible || matrix.spec.block < 0) continue;
    blocks.matrices.push_back(matrix);
    blocks.flexible_bytes += most_of(matrix);
  }
  int64_t bytes = blocks.flexible_bytes;
  for (const PlannedMatrix& matrix : plan.matrices) {
    if (!matrix.flexible || matrix.spec.block >= 0) continue;
    bytes += measured && matrix.forecast && !blocks.matrices.empty()
                 ? static_cast<int64_t>(matrix.forecast->bytes_at(RateControl(blocks).loss_per_weight()))
                 : most_of(matrix);
  }
  return bytes;
}

void share_among_flexible(const PlanRequest& request, Plan& plan) {
  double weights = 0;
  bool measured = true;
  for (const PlannedMatrix& matrix : plan.matrices) {
    weights += matrix.flexible ? static_cast<double>(matrix.spec.count()) : 0;
    measured = measured && (!matrix.flexible || matrix.forecast);
  }
  plan.flexible_bytes = std::min(budget_left(request, plan, [](const PlanItem& item) { return !item.flexible(); }),
                                 most_flexible_bytes(plan, measured));
  const double loss_per_weight = measured ? RateControl(plan).loss_per_weight() : 0;
  for (PlannedMatrix& matrix : plan.matrices) {
    if (!matrix.flexible) continue;
    const auto count = static_cast<double>(matrix.spec.count());
    matrix.bytes = static_cast<int64_t>(static_cast<double>(plan.flexible_bytes) * count / weights);
    if (!matrix.forecast) continue;
    matrix.rank = matrix.forecast->rank;
    matrix.bytes = static_cast<int64_t>(matrix.forecast->bytes_at(loss_per_weight));
    matrix.predicted_kl = loss_per_weight * count;
  }
}

}  // namespace

Plan make_plan(const PlanRequest& request, const SensitivityMap& sensitivities) {
  Plan plan{.other_bytes = request.other_bytes};
  for (const PlanItem& item : request.items) {
    PlannedMatrix matrix{.spec = item.spec, .bytes = item.dense_bytes, .flexible = item.flexible()};
    if (!item.choices.empty()) {
      matrix.grid = item.choices[0];
      matrix.bytes = item.bytes_on(*matrix.grid);
    }
    if (matrix.flexible && sensitivities.contains(item.spec.name))
      matrix.forecast = sensitivities.at(item.spec.name).forecast;
    plan.places[item.spec.name] = plan.matrices.size();
    plan.matrices.push_back(std::move(matrix));
  }
  choose_from_menus(request, sensitivities, plan);
  if (request.has_flexible()) {
    share_among_flexible(request, plan);
  } else if (request.budget && std::ranges::any_of(request.items, &PlanItem::low_rank)) {
    fill_with_rank(request, plan);
  }
  return plan;
}

Layer describe_layer(const PlannedMatrix& matrix) {
  return {.name = matrix.spec.module(),
          .grid = matrix.grid ? matrix.grid->name() : kDenseCodec,
          .rank = matrix.rank,
          .bytes = matrix.bytes,
          .predicted_kl = matrix.predicted_kl};
}

Sizes describe_sizes(const Plan& plan, const std::vector<Layer>& layers) {
  Sizes sizes;
  int64_t file_bytes = plan.other_bytes;
  double bits = 0;
  double weights = 0;
  for (size_t index = 0; index < layers.size(); ++index) {
    const PlannedMatrix& matrix = plan.matrices[index];
    Layer layer = layers[index];
    layer.bpw = 8 * static_cast<double>(layer.bytes) / static_cast<double>(matrix.spec.count());
    file_bytes += layer.bytes;
    if (matrix.spec.block < 0) {
      if (matrix.grid) sizes.tables.push_back(layer);
      continue;
    }
    bits += 8 * static_cast<double>(layer.bytes);
    weights += static_cast<double>(matrix.spec.count());
    sizes.layers.push_back(layer);
  }
  sizes.bpw = bits / weights;
  sizes.file_bytes = file_bytes;
  return sizes;
}

Sizes describe_sizes(const Plan& plan) {
  std::vector<Layer> layers(plan.matrices.size());
  std::ranges::transform(plan.matrices, layers.begin(), describe_layer);
  return describe_sizes(plan, layers);
}

}  // namespace chmc
