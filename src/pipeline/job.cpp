#include "pipeline/job.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/check.h"
#include "base/progress.h"
#include "base/runtime.h"
#include "base/workers.h"
#include "calibration/probe.h"
#include "calibration/sampler.h"
#include "calibration/sealed.h"
#include "calibration/spread.h"
#include "format/open.h"
#include "model/finite.h"
#include "model/tokens.h"
#include "pipeline/needs.h"

namespace chmc {
namespace {

/// All but the weights.
Json identify_model(const Job& job) {
  Json files;
  for (const auto& [name, contents] : job.model.side_files) files.push_back({name, digest(contents)});
  return {job.model.config, files, version_text(), job.device.str(), uses_fixed_point(job.device)};
}

/// With that token at the first position, which makes it the attention sink.
Tensor opened(const Tensor& windows, std::optional<int64_t> first_token) {
  Tensor tokens = windows.clone();
  if (first_token) tokens.select(1, 0).fill_(*first_token);
  return tokens;
}

}  // namespace

Job::Job(QuantizeOptions user_options, FormatKind kind, ModelParts parts)
    : options(std::move(user_options)),
      device(start_runtime(options.runtime)),
      recipe(load_recipe(options.recipe, options.settings,
                         // vLLM's kernels for int8 activations read a folder's scales as unsigned.
                         {.fold = options.rescale, .signed_scales = kind != FormatKind::kFolder})),
      format(make_format(kind, {.tensor_parallel = options.size.tensor_parallel,
                                .split_bytes = options.size.split_bytes,
                                .pre_tokenizer = options.pre_tokenizer,
                                .zero_points = options.size.zero_points})),
      // Most mistakes can be refused before the weights are downloaded.
      model(open_model(options.model, fs::exists(options.model) ? parts : std::min(parts, ModelParts::kSideFiles))) {
  // A plan can be made from the config alone, but a GGUF file cannot.
  if (kind != FormatKind::kGguf || parts == ModelParts::kEverything || !model.side_files.empty()) format->check(model);
  request = make_request(model, kind, *format, options.size, recipe);
  if (parts != ModelParts::kEverything || model.read) return;
  // The weights have the last word on their type, and on whether the head is tied.
  const Model announced = std::exchange(model, open_model(options.model));
  if (model.config != announced.config || model.float_type != announced.float_type) {
    request = make_request(model, kind, *format, options.size, recipe);
  }
}

void Job::prepare() {
  // Cutting the trellis into bands of rows costs as much as feedback across them gains.
  if (request.has_flexible()) recipe.two_sided = false;
  if (model.quantized)
    spdlog::warn("{} is already quantized; the original model would give a better result", model.name);
  check_texts(options, workers().count);
  calibration = plan_calibration(model, options.calibration, recipe);
  if (calibration.windows() < workers().count) {
    refuse("{} workers need a calibration window each, and there are {}; raise --samples or start fewer",
           workers().count, calibration.windows());
  }
  workers().expect_same(json_line({model.config, recipe.keys(), tensor_digest(calibration.given), calibration.sampled,
                                   options.seed, options.calibration.data_seed.value_or(options.seed),
                                   needs_sensitivities(), options.report, options.report_text.empty()}),
                        "the model's config, the text or the options");
  first_token = format->first_token(model);
  needs = estimate_needs(*this);
  model_identity = identify_model(*this);
}

bool Job::needs_sensitivities() const {
  return recipe.gradient_tokens > 0 && (request.has_choices() || request.rounds_tables() || recipe.two_sided);
}

void Job::check_weights() {
  const std::vector<TensorSpec> specs = model.architecture.tensors();
  Progress progress("checking weights", std::ssize(specs));
  std::map<std::string, double> peaks;
  std::string digests;
  for (const TensorSpec& spec : specs) {
    const Tensor values = model.read(spec);
    peaks[spec.name] = checked_peak(model, spec, values);
    digests += tensor_digest(values);
    progress.advance();
  }
  model_identity.push_back(digest(digests));
  workers().expect_same(json_line(peaks), "the model's weights");
  for (const PlanItem& item : request.items) {
    for (const GridPtr& grid : item.choices) {
      if (peaks[item.spec.name] <= grid->largest_weight()) continue;
      refuse("tensor {} holds a weight of {:.3g}, beyond what the 16-bit scales of {} reach", item.spec.name,
             peaks[item.spec.name], grid->name());
    }
  }
}

Tensor Job::samples(const WorkFolder& work, int64_t sequences, int64_t length, uint64_t seed,
                    const std::string& stage) const {
  const fs::path file = work.entry("samples", {model_identity, sequences, length, seed});
  const std::optional<SafetensorsReader> kept = open_sealed(file);
  if (workers().all(kept.has_value()) && kept) return workers().leading(kept->read("tokens"));
  Tensor tokens = sample_text(model, tokenizer_of(model),
                              {.sequences = sequences,
                               .length = length,
                               .seed = seed,
                               .plan = plan_sampling(model, sequences, length, needs.sampling_memory, device),
                               .device = device,
                               .stage = stage});
  save_sealed(file, {{"tokens", tokens}});
  return tokens;
}

Tensor Job::calibration_tokens(const WorkFolder& work) const {
  if (calibration.sampled == 0) return opened(calibration.given, first_token);
  // The report samples with odd seeds.
  const uint64_t seed = 2 * options.calibration.data_seed.value_or(options.seed);
  const Tensor pieces = samples(work, calibration.pieces() * calibration.sampled, calibration.piece_length(), seed);
  const Tensor joined = at::cat(pieces.chunk(calibration.pieces()), 1).slice(1, 0, calibration.length());
  return opened(at::cat({calibration.given, joined}), first_token);
}

Tensor Job::held_out_tokens(const WorkFolder& work) const {
  if (calibration.held_out.defined()) return opened(calibration.held_out, first_token);
  const int64_t length = std::min(kProbeLength, calibration.length());
  return opened(samples(work, kProbeSequences, length, ~options.seed, "sampling held-out text"), first_token);
}

std::optional<Sensitivities> Job::sensitivities(const WorkFolder& work, const Tensor& tokens) const {
  if (!needs_sensitivities()) return std::nullopt;
  const Tensor few = thin_out(tokens, recipe.gradient_tokens);
  const SensitivityOptions wanted{
      .tables = request.rounds_tables(), .forecasts = request.has_flexible(), .seed = options.seed, .device = device};
  Json keys = recipe.keys();
  for (const char* unused : {"grid", "bpw", "first_blocks", "candidates", "signed_scales", "aim", "tolerance"})
    keys.erase(unused);
  const Json depends_on{model_identity, tensor_digest(few), keys, wanted.tables, wanted.forecasts, wanted.seed};
  return Sensitivities(work.entry("sensitivities", depends_on), model, few, recipe, wanted);
}

fs::path Job::covariance_folder(const WorkFolder& work, const Tensor& tokens) const {
  constexpr int64_t kDiskShares = 4;
  if (options.work_folder.empty() || recipe.aim > 0) return {};
  const fs::path folder = work.entry("covariances", {model_identity, tensor_digest(tokens), recipe.temper_sinks});
  const bool fits = std::cmp_less(kDiskShares * needs.covariance_disk, fs::space(work.scratch()).available);
  return fits || fs::exists(folder) ? folder : fs::path();
}

Json Job::identity(const Tensor& tokens, const Tensor& held_out, const Plan& plan) const {
  Json matrices;
  for (const PlannedMatrix& matrix : plan.matrices)
    matrices.push_back({describe_layer(matrix).grid, matrix.rank, matrix.bytes});
  workers().expect_same(json_line(matrices), "the planned grids");
  return {model_identity, tensor_digest(tokens), tensor_digest(held_out), recipe.keys(), options.seed,
          matrices,       plan.flexible_bytes};
}

}  // namespace chmc
