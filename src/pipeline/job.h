#pragma once

#include <memory>
#include <optional>

#include "chmc/quantize.h"
#include "hub/hub.h"
#include "pipeline/texts.h"
#include "pipeline/work_folder.h"
#include "plan/plan.h"
#include "text/tokenizer.h"

namespace chmc {

/// What a job is expected to take.
struct Needs {
  int64_t allowed_memory = 0;
  int64_t sampling_memory = 0;  // allowed to the sampler's weights and cache
  int64_t shelf_memory = 0;     // allowed to activations; the rest spill to the work folder
  int64_t peak_memory = 0;
  int64_t work_disk = 0;
  int64_t covariance_disk = 0;  // more, to keep them all
  double operations = 0;
};

/// A quantization whose options have been checked against the model, with nothing long done yet.
struct Job {
  Job(QuantizeOptions user_options, FormatKind kind, ModelParts parts);

  /// Reads the calibration text, and checks the memory that the job needs. Not with ModelParts::kConfig.
  void prepare();

  bool needs_sensitivities() const;
  /// Refuses a tensor that is not finite, or too large for every grid that it may get. Completes model_identity.
  void check_weights();

  /// [windows, length]: the given windows and the sampled ones.
  Tensor calibration_tokens(const WorkFolder& work) const;
  /// A few short sequences that are no part of those.
  Tensor held_out_tokens(const WorkFolder& work) const;
  /// The original model's own text, from the work folder if it is there.
  Tensor samples(const WorkFolder& work, int64_t sequences, int64_t length, uint64_t seed,
                 const std::string& stage = "sampling text") const;
  std::optional<Sensitivities> sensitivities(const WorkFolder& work, const Tensor& tokens) const;
  /// Where the covariances are kept for other runs. Empty without a work folder of the user's, if they depend on the
  /// rounding, or if they would crowd the disk.
  fs::path covariance_folder(const WorkFolder& work, const Tensor& tokens) const;
  /// All that the output's bytes depend on.
  Json identity(const Tensor& tokens, const Tensor& held_out, const Plan& plan) const;

  QuantizeOptions options;
  at::Device device;
  Recipe recipe;
  std::unique_ptr<Format> format;
  Model model;
  PlanRequest request;
  CalibrationPlan calibration;
  std::optional<int64_t> first_token;  // see Format::first_token()
  Needs needs;
  Json model_identity;  // its contents, and the build and arithmetic that read them
};

/// The held-out samples of the closing report.
constexpr int64_t kReportSequences = 24;
constexpr int64_t kReportLength = 128;

}  // namespace chmc
