#include "chmc/quantize.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>

#include "base/check.h"
#include "base/suggest.h"
#include "base/workers.h"
#include "format/open.h"
#include "pipeline/destination.h"
#include "pipeline/needs.h"
#include "pipeline/output_place.h"
#include "pipeline/rounding_pass.h"
#include "scoring/score.h"

namespace chmc {
namespace {

std::vector<fs::path> input_paths(const QuantizeOptions& options) {
  std::vector<fs::path> paths = text_paths(options);
  paths.insert(paths.end(), {options.model, options.recipe, options.work_folder});
  return paths;
}

/// Each worker has its own, whether or not they share a disk.
fs::path work_path_of(const QuantizeOptions& options, const Destination& destination) {
  const std::string share = fmt::format("-{}-of-{}", workers().rank, workers().count);
  if (options.work_folder.empty())
    return destination.default_work_path().string() + (workers().count > 1 ? "er" + share : "");
  return workers().count > 1 ? fs::path(options.work_folder) / ("worker" + share) : fs::path(options.work_folder);
}

/// A folder of texts is read whole, so a rerun would find these files in it.
void check_outside_texts(const fs::path& written, const QuantizeOptions& options) {
  for (const fs::path& text : text_paths(options)) {
    if (fs::is_directory(text) && lies_within(fs::weakly_canonical(fs::absolute(written)), fs::canonical(text)))
      refuse("{} would be read as text; write it outside the folder {}", written.string(), text.string());
  }
}

/// A job with its output's place, and everything checked that needs no weights.
struct CheckedRun {
  CheckedRun(const QuantizeOptions& options, ModelParts parts)
      // The first look at the output comes before any download.
      : job(options, format_kind(Destination(options.output, options.force, input_paths(options)).path()), parts),
        destination(options.output, options.force, paths_of(job.model, options.model)),
        work_path(work_path_of(options, destination)) {
    check_outside_texts(destination.path(), options);
    check_outside_texts(work_path, options);
    job.prepare();
    if (workers().leads() && options.report && !options.report_text.empty()) {
      report_windows = report_text_windows(job.model, options);
    }
    first_guess = describe_sizes(make_plan(job.request, {}));
    const int64_t output_bytes = first_guess.file_bytes.value_or(0);
    if (workers().leads()) check_disk_space(destination.path(), output_bytes);
    if (!fs::exists(work_path)) check_disk_space(work_path, disk_bytes());
  }

  /// The work folder holds the rounded tensors until the output is written from them.
  int64_t disk_bytes() const { return job.needs.work_disk + (2 * first_guess.file_bytes.value_or(0)); }

  Job job;
  Destination destination;
  fs::path work_path;
  std::vector<Window> report_windows;
  Sizes first_guess;
};

Plan measured_plan(const Job& job, const std::optional<Sensitivities>& sensitivities) {
  return make_plan(job.request, sensitivities ? sensitivities->summaries() : SensitivityMap());
}

Json brief(const std::string& text) { return Json::parse(json_line(text.substr(0, 100))); }

Json record_of(const Job& job, const Sizes& sizes) {
  return {{"source", brief(job.model.name)},
          {"recipe", brief(job.recipe.name)},
          {"settings", job.recipe.keys()},
          {"seed", job.options.seed},
          {"bpw", sizes.bpw},
          {"calibration", fmt::format("{} given and {} sampled windows of {} tokens", job.calibration.given.size(0),
                                      job.calibration.sampled, job.calibration.length())}};
}

/// A figure means little without its text. That is named without its folder, which may be private.
Json record_of(const QuantizeResult& result) {
  const Evaluation report = result.report.value_or(Evaluation());
  const Estimate kl = report.comparison.value_or(Comparison()).kl;
  return {
      {"kl", kl.value}, {"kl_error", kl.error}, {"kl_tokens", report.tokens}, {"kl_text", brief(result.report_text)}};
}

std::string report_text_name(const std::string& file) {
  if (file.empty()) return "text sampled from the original model";
  if (file == "-") return "standard input";
  const fs::path path = (fs::absolute(file) / "").lexically_normal();
  return path.parent_path().filename().string();
}

std::vector<Window> report_windows(const CheckedRun& run, const WorkFolder& work) {
  const Job& job = run.job;
  if (!job.options.report || !job.options.report_text.empty()) return run.report_windows;
  const int64_t length = std::min(kReportLength, job.model.architecture.max_positions);
  return whole_windows(job.samples(work, kReportSequences, length, (2 * job.options.seed) + 1));
}

QuantizeResult run_in(const CheckedRun& run, WorkFolder& work) {
  const Job& job = run.job;
  const Tensor tokens = job.calibration_tokens(work);
  const Tensor held_out = job.held_out_tokens(work);
  const std::optional<Sensitivities> sensitivities = job.sensitivities(work, tokens);
  const Plan plan = measured_plan(job, sensitivities);
  const fs::path run_folder = work.run_folder(job.identity(tokens, held_out, plan));
  TensorStore store(run_folder, job.model);
  const std::vector<Layer> layers = round_model({.job = job,
                                                 .plan = plan,
                                                 .sensitivities = sensitivities ? &*sensitivities : nullptr,
                                                 .tokens = tokens,
                                                 .held_out = held_out,
                                                 .run_folder = run_folder,
                                                 .scratch = work.scratch(),
                                                 .covariances = job.covariance_folder(work, tokens)},
                                                store);
  QuantizeResult result{.sizes = describe_sizes(plan, layers), .calibration_tokens = tokens.numel()};
  const std::vector<Window> windows = report_windows(run, work);
  result.worker = workers().rank;
  if (!workers().leads()) return result;
  Json record = record_of(job, result.sizes);
  // The report reads the staged output, so that a run which is stopped or fails leaves none behind.
  const Destination::Written written =
      run.destination.write(*job.format, store.stored(record), [&](const fs::path& staged) {
        if (!job.options.report) return;
        result.report = score(open_model(staged.string()), &job.model, windows, job.device);
        result.report_text = report_text_name(job.options.report_text);
        record.update(record_of(result));
        job.format->annotate(store.stored(record), staged);
      });
  result.output = written.path.string();
  result.sizes.file_bytes = written.bytes;
  return result;
}

FormatKind named_format(const std::string& name, const QuantizeOptions& options) {
  const std::string lower = lower_case(name);
  if (lower.empty()) {
    return load_recipe(options.recipe, options.settings).grid.empty() ? FormatKind::kFolder : FormatKind::kChmc;
  }
  if (lower != "hf" && lower != "gguf" && lower != "chmc") refuse_unknown("format", name, {"hf", "gguf", "chmc"});
  return format_kind("model." + lower);
}

QuantizeResult quantize_as_worker(const QuantizeOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  CheckedRun run(options, ModelParts::kEverything);
  run.job.check_weights();
  WorkFolder work(run.work_path);
  try {
    QuantizeResult result = run_in(run, work);
    workers().meet();  // All keep their progress until the output is in place.
    work.clear(/*keep_reusable=*/!options.work_folder.empty());
    result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    return result;
  } catch (const Interrupted&) {
    spdlog::info("the same command goes on from what is saved in {}", run.work_path.string());
    throw;
  }
}

}  // namespace

QuantizeResult quantize(const QuantizeOptions& options) {
  if (!options.mpi) return quantize_as_worker(options);
  QuantizeResult result;
  with_workers([&] { result = quantize_as_worker(options); });
  return result;
}

Rehearsal rehearse(const QuantizeOptions& options) {
  const CheckedRun run(options, ModelParts::kSideFiles);
  return {.sizes = run.first_guess,
          .calibration_tokens = run.job.calibration.tokens(),
          .memory_bytes = run.job.needs.peak_memory,
          .disk_bytes = run.disk_bytes(),
          .seconds = run.job.needs.operations / operations_per_second(run.job.device)};
}

Sizes plan_sizes(const QuantizeOptions& options, const std::string& format, bool measure) {
  const FormatKind kind = named_format(format, options);
  // A file's size includes its tokenizer.
  const bool sized = options.size.bytes || kind == FormatKind::kGguf;
  const ModelParts without_weights = sized ? ModelParts::kSideFiles : ModelParts::kConfig;
  Job job(options, kind, measure ? ModelParts::kEverything : without_weights);
  if (!measure) {
    Sizes sizes = describe_sizes(make_plan(job.request, {}));
    if (!sized || job.model.side_files.empty()) sizes.file_bytes.reset();
    return sizes;
  }
  job.options.report = false;
  job.prepare();
  job.check_weights();
  const TemporaryFolder temporary;
  const WorkFolder work(options.work_folder.empty() ? temporary.path() : fs::path(options.work_folder));
  return describe_sizes(measured_plan(
      job, job.needs_sensitivities() ? job.sensitivities(work, job.calibration_tokens(work)) : std::nullopt));
}

}  // namespace chmc
