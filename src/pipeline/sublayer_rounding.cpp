#include "pipeline/sublayer_rounding.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>
#include <vector>

#include "base/workers.h"
#include "pipeline/folding.h"

namespace chmc {
namespace {

std::vector<TensorSpec> weights_of(const std::vector<ModuleSpec>& layers) {
  std::vector<TensorSpec> matrices(layers.size());
  std::ranges::transform(layers, matrices.begin(), &ModuleSpec::weight);
  return matrices;
}

/// The statistics with less trust in their correlations, in inputs that seem idle, and in sinks mattering little.
InputStatistics distrusted(InputStatistics input) {
  constexpr double kShrinkage = 0.3;
  constexpr double kDamping = 0.1;
  input.covariance = input.covariance.clone();
  const Tensor energies = input.covariance.diagonal();
  energies.add_((kShrinkage * energies) + (kDamping * energies.mean()));
  if (input.tempered_away.defined()) energies.add_(input.tempered_away);
  return input;
}

/// A cautious attempt stays near the original weights: it has no aim, no folds and no feedback across rows.
enum class Attempt : uint8_t { kUsual, kCautious };

class SublayerRounding {
 public:
  SublayerRounding(const Model& model, Sublayer original, MatrixRounder& rounder, Attempt attempt)
      : model_(model),
        cautious_(attempt == Attempt::kCautious),
        rounder_(rounder),
        recipe_(rounder.recipe()),
        sublayer_(std::move(original)),
        spec_(*sublayer_.spec),
        row_scales_(spec_.inputs.size()),
        branch_scales_(spec_.outputs.size()) {}

  void run(InputEvidence& evidence, Streams& streams) {
    round_inputs(evidence);
    round_outputs(streams.before_outputs(sublayer_));
  }

 private:
  bool is_rounded(const ModuleSpec& layer) const { return rounder_.plan().at(layer.weight).grid != nullptr; }

  bool takes_folds(const ModuleSpec& layer) const {
    return recipe_.fold && !cautious_ && is_rounded(layer) &&
           rounder_.plan().at(layer.weight).grid->shares_steps_along_rows();
  }

  Tensor fold_pivots(const InputStatistics& input, const std::vector<TensorSpec>& matrices) const {
    SolverOptions options = recipe_.solver_options(input.tokens, input.mean.size(0), 0);
    options.regulariser.shrinkage = 0;  // Folds from shrunk pivots measure about 5% worse.
    return Solver(input, rounder_.groups_of(matrices), options).pivots();
  }

  /// Returns the scales for the input layers' columns, or nothing.
  Tensor fold_norm(const InputStatistics& input, const std::vector<TensorSpec>& matrices) const {
    // A router reads the norm too, and would have to be rounded again.
    if (spec_.router || !std::ranges::all_of(spec_.inputs, [&](const ModuleSpec& layer) { return takes_folds(layer); }))
      return {};
    std::vector<Tensor> weights(sublayer_.inputs.size());
    std::ranges::transform(sublayer_.inputs, weights.begin(), &Linear::weight);
    const Tensor scales = balancing_scales(fold_pivots(input, matrices), column_spread(weights));
    const FoldedNorm folded = fold_into_norm(model_, spec_.norm, workers().leading(scales));
    rounder_.store().put(spec_.norm.weight, encode_dense(folded.weight));
    if (const auto& bias = spec_.norm.bias) rounder_.store().put(*bias, encode_dense(folded.bias));
    return folded.scales;
  }

  void fold_branches(const std::vector<InputStatistics>& branches) {
    for (size_t branch = 0; branch < spec_.outputs.size(); ++branch) {
      const std::optional<size_t> feeder = branch_feeder(sublayer_, branch);
      if (!feeder || !takes_folds(spec_.inputs[*feeder]) || !takes_folds(spec_.outputs[branch])) continue;
      const BranchFold fold =
          fold_into_branch(model_, sublayer_, branch, fold_pivots(branches[branch], {spec_.outputs[branch].weight}));
      branch_scales_[branch] = workers().leading(fold.column_scales);
      row_scales_[*feeder] = workers().leading(fold.row_scales);
      if (const auto& bias = spec_.inputs[*feeder].bias) {
        Linear& linear = sublayer_.inputs[*feeder];
        const Tensor stored = (linear.bias * row_scales_[*feeder]).to(model_.read(*bias).scalar_type());
        rounder_.store().put(*bias, encode_dense(stored));
        linear.bias = stored / row_scales_[*feeder];
      }
    }
  }

  void round_inputs(InputEvidence& evidence) {
    if (std::ranges::none_of(spec_.inputs, [&](const ModuleSpec& layer) { return is_rounded(layer); })) return;
    fold_branches(std::exchange(evidence.branches, {}));
    const InputStatistics input = as_trusted(evidence.input);
    const std::vector<TensorSpec> matrices = weights_of(spec_.inputs);
    Solver solver = rounder_.solver_for(input, matrices);
    // The map from the input that the layers will see to what it lacks of the original.
    const Tensor repair =
        evidence.drift.defined() && !cautious_ ? solver.regress(evidence.drift) * aim(input) : Tensor();
    const Tensor scales = fold_norm(input, matrices);
    if (scales.defined()) solver.scale_columns(scales);
    rounder_.share_out(matrices, [&](size_t index) {
      const Linear& linear = sublayer_.inputs[index];
      const Tensor target = repair.defined() ? linear.weight().addmm(linear.weight(), repair) : linear.weight();
      rounder_.round({.spec = matrices[index],
                      .weights = target,
                      .column_scales = scales,
                      .row_scales = row_scales_[index],
                      .one_sided = cautious_},
                     solver, input);
    });
    for (size_t index = 0; index < matrices.size(); ++index)
      take_rounded(sublayer_.inputs[index], spec_.inputs[index], scales, row_scales_[index]);
  }

  void round_outputs(const OutputEvidence& evidence) {
    const std::vector<TensorSpec> matrices = weights_of(spec_.outputs);
    rounder_.share_out(matrices, [&](size_t branch) {
      const TensorSpec& matrix = matrices[branch];
      const InputStatistics input = as_trusted(evidence.branches[branch]);
      Solver solver = rounder_.solver_for(input, {matrix});
      const Linear& linear = sublayer_.outputs[branch];
      const Tensor target = evidence.shortfall.defined() && !cautious_
                                ? linear.weight().add(solver.regress(evidence.shortfall), aim(input))
                                : linear.weight();
      if (branch_scales_[branch].defined()) solver.scale_columns(branch_scales_[branch]);
      rounder_.round(
          {.spec = matrix, .weights = target, .column_scales = branch_scales_[branch], .one_sided = cautious_}, solver,
          input);
    });
  }

  InputStatistics as_trusted(const InputStatistics& input) const { return cautious_ ? distrusted(input) : input; }

  double aim(const InputStatistics& input) const { return recipe_.trusted_aim(input.tokens, input.mean.size(0)); }

  /// Leaves `linear` with the weights for the quantized stream to run on, if there is one.
  void take_rounded(Linear& linear, const ModuleSpec& layer, const Tensor& column_scales,
                    const Tensor& row_scales) const {
    if (recipe_.aim == 0 || !is_rounded(layer)) return;
    Tensor values = decode(rounder_.store().get(layer.weight)).to(linear.weight().device());
    if (column_scales.defined()) values.div_(column_scales);
    if (row_scales.defined()) values.div_(row_scales.unsqueeze(1));
    linear.set_weight(values);
  }

  const Model& model_;
  bool cautious_;
  MatrixRounder& rounder_;
  const Recipe& recipe_;
  Sublayer sublayer_;  // original at first; each layer is replaced as it is rounded
  const SublayerSpec& spec_;
  std::vector<Tensor> row_scales_;     // of each input layer
  std::vector<Tensor> branch_scales_;  // of each output layer's columns
};

/// A sublayer's tensors, taken out of the store and the accounts.
class Withdrawn {
 public:
  Withdrawn(const SublayerSpec& sublayer, MatrixRounder& rounder) : rounder_(rounder) {
    for (const auto& modules : {std::vector{sublayer.norm}, sublayer.inputs, sublayer.outputs}) {
      for (const ModuleSpec& module : modules) {
        take(module.weight);
        if (module.bias) take(*module.bias);
      }
    }
  }

  void reinstate() const {
    for (const auto& [spec, encoded, account] : tensors_) {
      rounder_.store().put(spec, encoded);
      rounder_.adopt(spec, account);
    }
  }

 private:
  void take(const TensorSpec& spec) {
    if (!rounder_.store().has(spec)) return;
    tensors_.emplace_back(spec, rounder_.store().get(spec), rounder_.account_of(spec));
    rounder_.retract(spec);
  }

  MatrixRounder& rounder_;
  std::vector<std::tuple<TensorSpec, Encoded, Json>> tensors_;
};

/// Of the sublayer's output, relative to its size, if its layers' errors are unrelated.
double expected_error(const SublayerSpec& sublayer, const MatrixRounder& rounder) {
  double squares = 0;
  for (const auto* layers : {&sublayer.inputs, &sublayer.outputs}) {
    for (const ModuleSpec& layer : *layers) squares += std::pow(rounder.expected_error(layer.weight), 2);
  }
  return std::sqrt(squares / static_cast<double>(sublayer.outputs.size()));
}

}  // namespace

void round_sublayer(const Pass& pass, size_t index) {
  const SublayerSpec& spec = pass.original.architecture.sublayers[index];
  const auto load = [&](const Model& model) { return Sublayer(model, index, {.device = pass.device}); };
  Sublayer sublayer = load(pass.original);
  pass.probe.start(index, sublayer);
  InputEvidence evidence = pass.streams.before_inputs(index, sublayer);
  // From the original sublayer to the stored one.
  const auto round_as = [&](Attempt attempt) {
    SublayerRounding(pass.original, std::move(sublayer), pass.rounder, attempt).run(evidence, pass.streams);
    sublayer = load(pass.stored);
    return pass.probe.measure(sublayer);
  };
  const StepErrors usual = round_as(Attempt::kUsual);
  const double times = usual.times(pass.probe.expected(expected_error(spec, pass.rounder)));
  const double tolerance = pass.rounder.recipe().tolerance;
  bool keeps_last = true;
  if (!workers().all(tolerance == 0 || times <= tolerance)) {
    const Withdrawn first(spec, pass.rounder);
    sublayer = load(pass.original);
    const StepErrors cautious = round_as(Attempt::kCautious);
    keeps_last = workers().all(cautious.total() < usual.total());
    if (keeps_last) {
      spdlog::info(
          "the step that ends in {} lost {:.3g} times what was expected on held-out tokens; it was redone more "
          "cautiously",
          spec.outputs[0].weight.module(), times);
    } else {
      const Withdrawn second(spec, pass.rounder);
      first.reinstate();
      sublayer = load(pass.stored);
      pass.probe.measure(sublayer);
    }
  }
  pass.probe.advance();
  pass.streams.advance(sublayer, keeps_last);
}

}  // namespace chmc
