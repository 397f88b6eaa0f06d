#include <spdlog/spdlog.h>

#include <map>
#include <regex>
#include <set>
#include <utility>

#include "base/check.h"
#include "base/progress.h"
#include "base/runtime.h"
#include "chmc/sweep.h"
#include "experiment/earlier_results.h"
#include "experiment/records.h"
#include "experiment/reports.h"
#include "experiment/statistics.h"
#include "format/open.h"
#include "pipeline/destination.h"
#include "pipeline/output_name.h"
#include "pipeline/work_folder.h"
#include "scoring/score.h"
#include "text/corpus.h"

namespace chmc {
namespace {

struct Shard {
  size_t index = 0;  // from 0
  size_t count = 1;
};

Shard parse_shard(const std::string& text) {
  std::smatch match;
  if (text.size() < 20 && std::regex_match(text, match, std::regex("([0-9]{1,6})/([0-9]{1,6})"))) {
    const size_t number = std::stoul(match[1]);
    const size_t count = std::stoul(match[2]);
    if (count > 0 && number <= count) return {.index = (number + count - 1) % count, .count = count};
  }
  refuse("--shard takes I/N, with I from 1 to N or from 0 to N-1, not '{:.30}'", text);
}

std::string digest_of_weights(const fs::path& path) {
  constexpr int64_t kPieceBytes = int64_t{16} << 20;
  const InputFile file(path);
  std::string digests;
  for (int64_t offset = 0; offset < file.size(); offset += kPieceBytes) {
    check_for_stop();
    digests += digest(file.read(offset, std::min(kPieceBytes, file.size() - offset)));
  }
  return digest(digests);
}

std::string digest_of_text(const CalibrationOptions& given, const Model& model) {
  std::string so_far;
  stream_corpus({.paths = {given.file}, .field = given.field}, model.side_files, [&](std::string_view piece) {
    so_far = digest(so_far + digest(piece));
    return true;
  });
  return so_far;
}

/// A model, and the text that its outputs are scored on.
struct Subject {
  Subject(std::string given_name, const Design& design)
      : name(std::move(given_name)), model(open_model(name)), windows(text_windows(model, design.text)) {
    // Nothing here differs between the machines of a job array.
    Json parts{release_text(), model.config};
    for (const auto& [file, contents] : model.side_files) parts.push_back({file, digest(contents)});
    for (const fs::path& file : model.files) parts.push_back(digest_of_weights(file));
    for (const Window& window : windows) parts.push_back({tensor_digest(window.input()), window.first_scored});
    identity = digest(json_line(parts));
    const CalibrationOptions& given = design.calibration;
    calibration = {given.file.empty() ? "" : digest_of_text(given, model), given.samples.value_or(-1),
                   given.length.value_or(-1)};
  }

  std::string name;  // as given, so perhaps a private path
  Model model;
  std::vector<Window> windows;
  std::string identity;  // of both
  Json calibration;      // the identity of its text and windows
};

struct Task {
  const Subject* subject;
  const Variant* variant;
  SweepRun run;
  std::string key;  // of its record
  bool done = false;
};

class Sweep {
 public:
  explicit Sweep(const SweepOptions& options)
      : options_(options),
        device_(start_runtime(options.runtime)),
        shard_(parse_shard(options.shard)),
        design_(read_design(options)),
        records_(options.output) {
    check_folder();
    subjects_.reserve(design_.models.size());
    std::set<std::string> labels;
    for (std::string& model : design_.models) {
      const Subject& subject = subjects_.emplace_back(model, design_);
      // From here on, the design has the names that are fit to publish.
      model = subject.model.name;
      for (int number = 2; !labels.insert(model).second; ++number)
        model = fmt::format("{} ({})", subject.model.name, number);
      add_tasks(subject, model);
    }
  }

  SweepResult run() {
    const fs::path place = options_.work_folder.empty() ? options_.output : options_.work_folder;
    // Its lock keeps a second copy of this shard from replacing an output that is being scored.
    const WorkFolder work(place / fmt::format("chmc-shard-{}-of-{}", shard_.index + 1, shard_.count));
    const fs::path shared = work.scratch().parent_path() / "shared";
    const EarlierResults earlier(options_.output);
    earlier.keep_unless_within(summary());
    fs::create_directories(records_.folder());
    SweepResult result = publish();
    for (size_t index = shard_.index; index < tasks_.size(); index += shard_.count) {
      const Task& task = tasks_[index];
      if (task.done) continue;
      spdlog::info("run {} of {}: {}, seed {}", index + 1, tasks_.size(), described(task), task.run.seed);
      QuantizeOptions wishes = options_for(task);
      wishes.output = (work.scratch() / ("model." + design_.format)).string();
      wishes.work_folder = shared.string();
      const RunFigures figures = measure(*task.subject, wishes);
      spdlog::info("{} is {:.5g} at {:.4f} bits", design_.metric, figures.loss(), figures.bpw);
      records_.keep(task.key, figures);
      result = publish();
    }
    WorkFolder(shared).clear(/*keep_reusable=*/!options_.work_folder.empty());
    return result;
  }

 private:
  /// A folder that holds a sweep is gone on with. In any other, files are replaced only by force.
  void check_folder() {
    if (options_.output.empty()) refuse("the output has no name");
    check_folder_name(options_.output);
    std::vector<fs::path> inputs{options_.grid, design_.calibration.file, design_.text.file};
    for (const Variant& variant : design_.variants) inputs.emplace_back(variant.recipe);
    for (const auto& [name, contents] : sweep_files({})) {
      reports_.emplace(name, FileDestination((fs::path(options_.output) / name).string(),
                                             options_.force || fs::exists(records_.folder()), inputs));
    }
  }

  /// Seed by seed, so that a sweep that is stopped early has every variant.
  void add_tasks(const Subject& subject, const std::string& label) {
    for (const uint64_t seed : design_.seeds) {
      for (const double budget : design_.budgets) {
        for (const Variant& variant : design_.variants) {
          Task& task = tasks_.emplace_back(Task{&subject, &variant, {{label, budget, variant.name}, seed}});
          const QuantizeOptions wishes = options_for(task);
          const std::optional<uint64_t> data_seed = wishes.calibration.data_seed;
          const Json depends_on{
              subject.identity,      subject.calibration, variant.keys, budget,
              design_.format,        design_.metric,      wishes.seed,  data_seed ? Json(*data_seed) : Json(),
              options_.runtime.exact};
          task.key = digest(json_line(depends_on));
          if (seed == design_.seeds[0] && !records_.find(task.key)) check_plan(task, wishes);
        }
      }
    }
  }

  void check_plan(const Task& task, const QuantizeOptions& wishes) const {
    check_for_stop();
    try {
      plan_sizes(wishes, design_.format, /*measure=*/false);
    } catch (const InputError& error) {
      refuse("{}: {}", described(task), error.what());
    }
  }

  static std::string described(const Task& task) {
    return fmt::format("'{}' on {} at {} bits", task.variant->name, task.subject->name, task.run.cell.budget);
  }

  QuantizeOptions options_for(const Task& task) const {
    QuantizeOptions wishes{.model = task.subject->name,
                           .size = {.bpw = task.run.cell.budget},
                           .recipe = task.variant->recipe,
                           .settings = task.variant->settings,
                           .calibration = design_.calibration,
                           .report = false,
                           .max_memory = options_.max_memory,
                           .force = true,
                           .runtime = options_.runtime};
    // Without a data seed, sampled text would follow the other one.
    if (design_.calibration.file.empty()) wishes.calibration.data_seed = wishes.seed;
    if (design_.vary != "svd") wishes.calibration.data_seed = task.run.seed;
    if (design_.vary != "data") wishes.seed = task.run.seed;
    return wishes;
  }

  RunFigures measure(const Subject& subject, const QuantizeOptions& wishes) const {
    const QuantizeResult made = quantize(wishes);
    const Model* reference = design_.metric == "kl" ? &subject.model : nullptr;
    const Evaluation scored = score(open_model(made.output), reference, subject.windows, device_);
    const auto& beside = scored.comparison;
    const auto original = [&] { return score(subject.model, nullptr, subject.windows, device_).perplexity.value; };
    return {.bpw = made.sizes.bpw,
            .file_bytes = made.sizes.file_bytes.value_or(0),
            .perplexity = scored.perplexity.value,
            .reference_perplexity =
                beside ? beside->reference_perplexity.value : records_.reference_perplexity(subject.identity, original),
            .kl = beside ? std::optional(beside->kl.value) : std::nullopt,
            .seconds = made.seconds};
  }

  /// Whether any run has been recorded since the last look, by this shard or another.
  bool collect() {
    bool found = false;
    for (Task& task : tasks_) {
      const std::optional<RunFigures> figures = task.done ? std::nullopt : records_.find(task.key);
      if (!figures) continue;
      task.run.figures = *figures;
      task.done = found = true;
    }
    return found;
  }

  SweepResult summary() {
    collect();
    std::vector<SweepRun> runs;
    for (const Task& task : tasks_) {
      if (task.done) runs.push_back(task.run);
    }
    return summarise_runs(design_, std::move(runs));
  }

  /// Looks again after writing, so that whichever shard writes last has seen every run.
  SweepResult publish() {
    SweepResult result;
    do {
      result = summary();
      for (const auto& [name, contents] : sweep_files(result)) reports_.at(name).write(contents);
    } while (collect());
    return result;
  }

  const SweepOptions& options_;
  at::Device device_;
  Shard shard_;
  Design design_;
  Records records_;
  std::map<std::string, FileDestination> reports_;
  std::vector<Subject> subjects_;
  std::vector<Task> tasks_;
};

}  // namespace

SweepResult run_sweep(const SweepOptions& options) { return Sweep(options).run(); }

}  // namespace chmc
