#include "pipeline/needs.h"

#include <algorithm>
#include <chrono>

#include "base/check.h"
#include "base/runtime.h"
#include "base/workers.h"
#include "calibration/sampler.h"
#include "model/forward.h"

namespace chmc {
namespace {

constexpr int64_t kProgramBytes = 450'000'000;  // the libraries, the tokenizer and the allocator's slack

/// Counts of fp32 numbers, and of multiplications and additions.
struct Shapes {
  int64_t sublayer = 0;    // the most that rounding one sublayer holds
  int64_t inner = 0;       // the widest input of the output layers, for each token
  int64_t gradients = 0;   // of all whole E[g g^T]
  int64_t statistics = 0;  // of all covariances
  double forward = 0;      // operations for each token
  double covariances = 0;  // likewise
  double solving = 0;
};

Shapes measure_shapes(const Job& job) {
  const Architecture& architecture = job.model.architecture;
  const int64_t hidden = architecture.hidden;
  Shapes shapes;
  for (const SublayerSpec& sublayer : architecture.sublayers) {
    const int64_t width = sublayer.outputs[0].weight.columns();
    const int64_t branches = std::ssize(sublayer.outputs);
    const int64_t active = sublayer.router ? architecture.experts_per_token : 1;
    int64_t weights = branches * hidden * width;
    for (const ModuleSpec& input : sublayer.inputs) weights += input.weight.count();
    const int64_t largest = std::max(hidden * width, sublayer.inputs[0].weight.count());
    const int64_t chunk = std::max(chunk_tokens(job.device), job.calibration.length());
    shapes.sublayer = std::max(shapes.sublayer, (3 * weights / 2) + (5 * largest) + ((branches + 2) * width * width) +
                                                    (6 * hidden * hidden) + (8 * chunk * (hidden + (active * width))));
    shapes.inner = std::max(shapes.inner, active * width);
    shapes.gradients += job.recipe.two_sided ? 2 * hidden * hidden : 0;
    shapes.statistics += (hidden * hidden) + (branches * width * width);
    shapes.forward += 2 * static_cast<double>(weights * active) / static_cast<double>(branches);
    if (sublayer.kind == SublayerKind::kAttention)
      shapes.forward += static_cast<double>(4 * width * job.calibration.length());
    shapes.covariances += 1.2 * static_cast<double>((hidden * hidden) + (active * width * width));
    shapes.solving +=
        static_cast<double>(weights) * static_cast<double>((4 * width) + (100 * job.recipe.candidates) + 2000);
  }
  return shapes;
}

double count_operations(const Job& job, const Shapes& shapes, int64_t gradient_tokens) {
  const auto tokens = static_cast<double>(job.calibration.tokens());
  const double whole_model = shapes.forward + (2 * static_cast<double>(job.model.architecture.embedding.count()));
  const auto sampled = static_cast<double>(job.calibration.sampled * job.calibration.length());
  const double report = job.options.report ? 6 * kReportSequences * kReportLength : 0;
  return (tokens * (shapes.forward + shapes.covariances) * (job.recipe.aim > 0 ? 2.2 : 1)) + shapes.solving +
         (whole_model * ((2 * sampled) + (4 * static_cast<double>(gradient_tokens)) + report));
}

}  // namespace

Needs estimate_needs(const Job& job) {
  const Architecture& architecture = job.model.architecture;
  const Shapes shapes = measure_shapes(job);
  const int64_t tokens = ceil_divide(job.calibration.windows(), workers().count) * job.calibration.length();
  const int64_t gradient_tokens = job.needs_sensitivities() ? std::min(tokens, job.recipe.gradient_tokens) : 0;
  const int64_t table = architecture.embedding.count() * (job.request.rounds_tables() ? 3 : 1);
  const int64_t working =
      kProgramBytes + (4 * (std::max(shapes.sublayer, table) + (gradient_tokens * architecture.hidden)));

  Needs needs{.allowed_memory = job.options.max_memory.value_or(machine_memory() / 5 * 4 / workers().local_count)};
  if (working > needs.allowed_memory) {
    refuse("this model needs about {} of memory, and {} are allowed; raise --max-memory if the machine has that",
           size_text(working), size_text(needs.allowed_memory));
  }
  const int64_t streams = 4 * tokens * architecture.hidden * (job.recipe.aim > 0 ? 2 : 1);
  const int64_t activations = streams + (job.recipe.aim > 0 ? 4 * tokens * (architecture.hidden + shapes.inner) : 0);
  needs.shelf_memory = std::min(activations, needs.allowed_memory - working);
  needs.sampling_memory = needs.allowed_memory - kProgramBytes;
  needs.peak_memory = working + needs.shelf_memory;
  const auto sample = [&](int64_t sequences, int64_t length) {
    needs.peak_memory =
        std::max(needs.peak_memory,
                 kProgramBytes + plan_sampling(job.model, sequences, length, needs.sampling_memory, job.device).bytes);
  };
  if (job.calibration.sampled > 0)
    sample(job.calibration.pieces() * job.calibration.sampled, job.calibration.piece_length());
  if (job.options.report && job.options.report_text.empty()) sample(kReportSequences, kReportLength);

  const int64_t gradient_streams = 4 * gradient_tokens * architecture.hidden * std::ssize(architecture.sublayers);
  needs.work_disk =
      (4 * shapes.gradients) + std::max(gradient_streams, (2 * streams) + activations - needs.shelf_memory);
  needs.covariance_disk = 4 * shapes.statistics;
  needs.operations = count_operations(job, shapes, gradient_tokens);
  return needs;
}

double operations_per_second(at::Device device) {
  constexpr double kShareOfPeak = 0.75;
  const int64_t size = device.is_cpu() ? 768 : 4096;
  const Tensor matrix = at::ones({size, size}, at::device(device));
  double quickest = std::numeric_limits<double>::max();
  for (int trial = 0; trial < 5; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    to_number((uses_fixed_point(device) ? multiply(matrix, FixedPoint(matrix)) : multiply(matrix, matrix))[0][0]);
    quickest = std::min(quickest, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return kShareOfPeak * 2 * static_cast<double>(size * size * size) / quickest;
}

}  // namespace chmc
