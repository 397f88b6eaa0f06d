#include "pipeline/sublayer_rounding.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "pipeline/folding.h"

namespace chmc {
namespace {

class SublayerRounding {
 public:
  SublayerRounding(const Model& model, size_t index, at::Device device, MatrixRounder& rounder)
      : model_(model),
        rounder_(rounder),
        recipe_(rounder.recipe()),
        sublayer_(model, index, {.device = device}),
        spec_(*sublayer_.spec),
        row_scales_(spec_.inputs.size()),
        branch_scales_(spec_.outputs.size()) {}

  void run(Streams& streams) {
    round_inputs(streams.before_inputs(sublayer_));
    round_outputs(streams.before_outputs(sublayer_));
    streams.advance(sublayer_);
  }

 private:
  bool is_rounded(const ModuleSpec& layer) const { return rounder_.plan().at(layer.weight).grid != nullptr; }

  bool takes_folds(const ModuleSpec& layer) const {
    return recipe_.fold && is_rounded(layer) && rounder_.plan().at(layer.weight).grid->shares_steps_along_rows();
  }

  Tensor fold_pivots(const InputStatistics& input, const std::vector<TensorSpec>& matrices) const {
    std::vector<int64_t> groups;
    groups.reserve(matrices.size());
    for (const TensorSpec& matrix : matrices) groups.push_back(rounder_.plan().at(matrix).grid->tiling().group);
    SolverOptions options = recipe_.solver_options(input.tokens, input.mean.size(0), 0);
    options.regulariser.shrinkage = 0;  // Folds from shrunk pivots measure about 5% worse.
    return Solver(input, groups, options).pivots();
  }

  /// Returns the scales for the input layers' columns, or nothing.
  Tensor fold_norm(const InputStatistics& input, const std::vector<TensorSpec>& matrices) const {
    // A router reads the norm too, and would have to be rounded again.
    if (spec_.router || !std::ranges::all_of(spec_.inputs, [&](const ModuleSpec& layer) { return takes_folds(layer); }))
      return {};
    std::vector<Tensor> weights(sublayer_.inputs.size());
    std::ranges::transform(sublayer_.inputs, weights.begin(), &Linear::weight);
    const FoldedNorm folded =
        fold_into_norm(model_, spec_.norm, balancing_scales(fold_pivots(input, matrices), column_spread(weights)));
    rounder_.store().put(spec_.norm.weight, encode_dense(folded.weight));
    if (const auto& bias = spec_.norm.bias) rounder_.store().put(*bias, encode_dense(folded.bias));
    return folded.scales;
  }

  void fold_branches(const std::vector<InputStatistics>& branches) {
    for (size_t branch = 0; branch < spec_.outputs.size(); ++branch) {
      const std::optional<size_t> feeder = branch_feeder(sublayer_, branch);
      if (!feeder || !takes_folds(spec_.inputs[*feeder]) || !takes_folds(spec_.outputs[branch])) continue;
      const BranchFold fold =
          fold_into_branch(sublayer_, branch, fold_pivots(branches[branch], {spec_.outputs[branch].weight}));
      branch_scales_[branch] = fold.column_scales;
      row_scales_[*feeder] = fold.row_scales;
      if (const auto& bias = spec_.inputs[*feeder].bias) {
        Linear& linear = sublayer_.inputs[*feeder];
        const Tensor stored = (linear.bias * fold.row_scales).to(model_.read(*bias).scalar_type());
        rounder_.store().put(*bias, encode_dense(stored));
        linear.bias = stored / fold.row_scales;
      }
    }
  }

  void round_inputs(InputEvidence evidence) {
    if (std::ranges::none_of(spec_.inputs, [&](const ModuleSpec& layer) { return is_rounded(layer); })) return;
    fold_branches(std::exchange(evidence.branches, {}));
    const InputStatistics& input = evidence.input;
    std::vector<TensorSpec> matrices(spec_.inputs.size());
    std::ranges::transform(spec_.inputs, matrices.begin(), &ModuleSpec::weight);
    Solver solver = rounder_.solver_for(input, matrices);
    // The map from the input that the layers will see to what it lacks of the original.
    const Tensor repair = evidence.drift.defined() ? solver.regress(evidence.drift) * aim(input) : Tensor();
    const Tensor scales = fold_norm(input, matrices);
    if (scales.defined()) solver.scale_columns(scales);
    for (size_t index = 0; index < spec_.inputs.size(); ++index) {
      if (!is_rounded(spec_.inputs[index])) continue;
      Linear& linear = sublayer_.inputs[index];
      const Tensor target = repair.defined() ? linear.weight().addmm(linear.weight(), repair) : linear.weight();
      round(linear,
            {.spec = matrices[index], .weights = target, .column_scales = scales, .row_scales = row_scales_[index]},
            solver, input);
    }
  }

  void round_outputs(const OutputEvidence& evidence) {
    for (size_t branch = 0; branch < spec_.outputs.size(); ++branch) {
      if (!is_rounded(spec_.outputs[branch])) continue;
      const TensorSpec& matrix = spec_.outputs[branch].weight;
      const InputStatistics& input = evidence.branches[branch];
      Solver solver = rounder_.solver_for(input, {matrix});
      Linear& linear = sublayer_.outputs[branch];
      const Tensor target = evidence.shortfall.defined()
                                ? linear.weight().add(solver.regress(evidence.shortfall), aim(input))
                                : linear.weight();
      if (branch_scales_[branch].defined()) solver.scale_columns(branch_scales_[branch]);
      round(linear, {.spec = matrix, .weights = target, .column_scales = branch_scales_[branch]}, solver, input);
    }
  }

  double aim(const InputStatistics& input) const { return recipe_.trusted_aim(input.tokens, input.mean.size(0)); }

  /// Leaves `linear` with the weights for the quantized stream to run on, if there is one.
  void round(Linear& linear, const MatrixJob& job, const Solver& solver, const InputStatistics& input) {
    const Encoded encoded = rounder_.round(job, solver, input);
    if (recipe_.aim == 0) return;
    Tensor values = decode(encoded).to(job.weights.device());
    if (job.column_scales.defined()) values.div_(job.column_scales);
    if (job.row_scales.defined()) values.div_(job.row_scales.unsqueeze(1));
    linear.set_weight(values);
  }

  const Model& model_;
  MatrixRounder& rounder_;
  const Recipe& recipe_;
  Sublayer sublayer_;  // original at first; each layer is replaced as it is rounded
  const SublayerSpec& spec_;
  std::vector<Tensor> row_scales_;     // of each input layer
  std::vector<Tensor> branch_scales_;  // of each output layer's columns
};

}  // namespace

void round_sublayer(const Model& model, size_t index, at::Device device, Streams& streams, MatrixRounder& rounder) {
  SublayerRounding(model, index, device, rounder).run(streams);
}

}  // namespace chmc
