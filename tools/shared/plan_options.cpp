#include "shared/plan_options.h"

namespace chmc::tools {

void add_plan_options(Tool& tool, QuantizeOptions& options) {
  SizeOptions& size = options.size;
  tool.section("Size (default: 4.25 bits; for GGUF, the size of Q4_K_S)");
  tool.option("--bpw", "X", size.bpw, "Most stored bits per weight of the decoder blocks' linear layers");
  tool.size("--size", [&](int64_t bytes) { size.bytes = bytes; }, "Most bytes of the weights' files, such as 4.2GB");
  tool.option("--bits", "N", size.bits, "One int grid everywhere, of 2 to 8 bits");
  tool.option("--group", "G", size.group,
              "Its group; 0 for whole rows. Default: the first of 128, 64 and 32 that fits");
  tool.flag("--zero-points", size.zero_points,
            "Give a folder's groups zero points: less loss, but a few runtimes refuse them");
  tool.option("--type", "NAME", size.type, "One GGUF type (Q4_K), or the size of a llama.cpp preset (Q4_K_M)");
  tool.option("--layer", "REGEX=GRID", size.layers, "Pin the matching layers to a grid, or to 'keep'; may be repeated");
  tool.option("--tensor-parallel", "N", size.tensor_parallel,
              "Keep groups whole when vLLM splits a folder over N GPUs");
  tool.size("--split-size", [&](int64_t bytes) { size.split_bytes = bytes; }, "Most bytes in one shard");

  tool.section("Method");
  tool.path("--recipe", "NAME", options.recipe, "fast, default, best, study, or a JSON file");
  tool.option("--set", "KEY=VALUE", options.settings, "Change one key of the recipe; may be repeated");
  tool.flag("--rescale", options.rescale, "Fold scales between layers: less loss, but the original's LoRAs misfit");
  CalibrationOptions& calibration = options.calibration;
  tool.paths("--calibration", calibration.file, calibration.more_files,
             "Text, JSON Lines, JSON, Parquet or a folder of them; - for standard input; may be repeated. Default: "
             "text sampled from the model");
  tool.option("--field", "NAME", calibration.field, "The field of the records that holds the text");
  tool.option("--samples", "N", calibration.samples, "Calibration windows. Default: grows with the model");
  tool.option("--length", "TOKENS", calibration.length, "Tokens in a window. Default: 512");
  tool.option("--seed", "N", options.seed, "Seeds sampling, gradients and the SVD. Default: 42");
  tool.option("--data-seed", "N", calibration.data_seed, "Moves the calibration windows");

  tool.section("Resources");
  tool.size(
      "--max-memory", [&](int64_t bytes) { options.max_memory = bytes; },
      "Spill to disk beyond this. Default: four fifths of what this process may use");
  tool.path("--work-dir", "DIR", options.work_folder, "Work here, and keep samples and statistics for other runs");
}

}  // namespace chmc::tools
