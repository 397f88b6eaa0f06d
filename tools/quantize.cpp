#include "chmc/quantize.h"

#include <algorithm>

#include "chmc/error.h"
#include "shared/plan_options.h"
#include "shared/progress_display.h"
#include "shared/results.h"

namespace chmc::tools {
namespace {

Outcome shown(const Rehearsal& rehearsal) {
  Outcome outcome{.json = {{"calibration_tokens", rehearsal.calibration_tokens},
                           {"memory_bytes", rehearsal.memory_bytes},
                           {"disk_bytes", rehearsal.disk_bytes},
                           {"seconds", rehearsal.seconds}},
                  .text = layer_table(all_layers(rehearsal.sizes)) + "\n"};
  add_sizes(outcome, rehearsal.sizes);
  outcome.text += fact("calibration tokens", std::to_string(rehearsal.calibration_tokens)) +
                  fact("expected memory", size_text(rehearsal.memory_bytes)) +
                  fact("expected disk", size_text(rehearsal.disk_bytes)) +
                  fact("expected time", duration_text(rehearsal.seconds));
  return outcome;
}

Outcome shown(const QuantizeResult& result) {
  constexpr size_t kWorstShown = 5;
  if (result.worker != 0) return {};
  Outcome outcome{.json = {{"output", result.output},
                           {"calibration_tokens", result.calibration_tokens},
                           {"seconds", result.seconds}},
                  .text = fact("wrote", result.output)};
  add_sizes(outcome, result.sizes);
  outcome.text += fact("time", duration_text(result.seconds));
  if (result.report) {
    outcome.json["text"] = result.report_text;
    outcome.text += fact("scored on", result.report_text);
    add_evaluation(outcome, *result.report);
  }
  std::vector<Layer> worst = all_layers(result.sizes);
  std::ranges::stable_sort(worst, std::greater(),
                           [](const Layer& layer) { return std::pair(layer.predicted_kl, layer.relative_error); });
  worst.resize(std::min(worst.size(), kWorstShown));
  outcome.text += "\nThe layers that lose most:\n" + layer_table(worst);
  return outcome;
}

}  // namespace
}  // namespace chmc::tools

int main(int argc, char** argv) {
  using namespace chmc;
  QuantizeOptions options;
  bool no_report = false;
  bool dry_run = false;
  tools::Tool tool("chmc-quantize", "Quantizes a language model to the most faithful file of a given size.",
                   "  chmc-quantize HuggingFaceTB/SmolLM2-135M -o smol-4bit\n"
                   "  chmc-quantize HuggingFaceTB/SmolLM2-135M -o smol.gguf --size 90MB\n"
                   "  chmc-quantize HuggingFaceTB/SmolLM2-135M -o smol.chmc --bpw 3",
                   options.runtime);
  tool.required("MODEL", options.model, tools::kModelHelp);
  tool.section("Output");
  tool.required("-o,--output", options.output,
                "x.gguf for llama.cpp, x.chmc for storage, or a folder for transformers and vLLM");
  tool.flag("--force", options.force, "Replace the output if it exists");
  tool.flag("--dry-run", dry_run, "Print the plan with its memory, disk and time, and stop");
  tool.path("--eval-text", "FILE", options.report_text,
            "Score the output on this text. Default: fresh samples of the model");
  tool.flag("--no-report", no_report, "Do not score the output");
  tool.option("--pre-tokenizer", "NAME", options.pre_tokenizer,
              "GGUF's tokenizer.ggml.pre, where it is not recognised");
  tools::add_plan_options(tool, options);
  tool.flag("--mpi", options.mpi, "Share the work among the processes that mpiexec or srun has started");
  return tool.run(argc, argv, [&] {
    if (no_report && !options.report_text.empty()) throw InputError("--eval-text and --no-report exclude each other");
    if (dry_run && options.mpi) throw InputError("--dry-run and --mpi exclude each other");
    options.report = !no_report;
    return dry_run ? tools::shown(rehearse(options)) : tools::shown(quantize(options));
  });
}
