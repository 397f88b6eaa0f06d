#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "chmc/evaluate.h"
#include "chmc/runtime.h"

namespace chmc {

/// How large the output is to be. At most one of bpw, bytes, bits and type may be set.
struct SizeOptions {
  std::optional<double> bpw;        // ceiling on the stored bits for each weight of the decoder blocks' linear layers
  std::optional<int64_t> bytes;     // ceiling on the weights' files
  std::optional<int> bits;          // one int grid everywhere
  std::optional<int64_t> group;     // its group; 0 or -1 for whole rows
  std::string type;                 // one grid by name, or a preset of llama.cpp
  std::vector<std::string> layers;  // REGEX=GRID or REGEX=keep; the last match holds
  int64_t tensor_parallel = 1;
  int64_t split_bytes = 0;   // the most in one shard; 0 for the format's default
  bool zero_points = false;  // a folder's groups each have one
};

struct CalibrationOptions {
  std::string file;   // "-" for standard input; empty to sample from the model
  std::string field;  // of records
  std::optional<int64_t> samples;
  std::optional<int64_t> length;
  std::optional<uint64_t> data_seed;    // moves the windows
  std::vector<std::string> more_files;  // read after `file`
};

struct QuantizeOptions {
  std::string model;   // a folder, a .gguf or .chmc file, or a Hugging Face id
  std::string output;  // x.gguf, x.chmc, or else a folder
  SizeOptions size;
  std::string recipe = "default";     // a built-in one, or a JSON file
  std::vector<std::string> settings;  // KEY=VALUE, over the recipe
  CalibrationOptions calibration;
  uint64_t seed = 42;
  std::string pre_tokenizer;  // overrides a GGUF file's tokenizer.ggml.pre
  bool report = true;
  std::string report_text;  // empty for fresh samples of the original model
  std::optional<int64_t> max_memory;
  std::string work_folder;  // if given, samples and sensitivities stay there for other runs
  bool force = false;
  /// Share the job with the other processes of an MPI launcher; once in a process. An error then ends them all.
  bool mpi = false;
  Runtime runtime;
  /// Allow changes of basis inside the model. They lower the loss, but the original's LoRA adapters no longer fit.
  bool rescale = false;
};

/// One matrix of a plan or of an output.
struct Layer {
  std::string name;
  std::string grid;  // "dense" if it is not rounded
  int64_t rank = 0;
  int64_t bytes = 0;
  double bpw = 0;
  std::optional<double> predicted_kl;    // its share of the model's loss, where sensitivities were measured
  std::optional<double> relative_error;  // of its outputs, once it is rounded
  std::optional<double> damping;         // that its covariance was factored with
  std::optional<int64_t> tokens;         // that reached it in calibration
};

struct Sizes {
  double bpw = 0;  // of the decoder blocks' linear layers
  std::optional<int64_t> file_bytes;
  std::vector<Layer> layers;  // of the decoder blocks, in model order
  std::vector<Layer> tables;  // the embedding and the head, where they are rounded
};

struct QuantizeResult {
  Sizes sizes;
  std::string output;  // what to open: with shards of GGUF, the first
  int64_t calibration_tokens = 0;
  double seconds = 0;
  std::optional<Evaluation> report;
  int worker = 0;           // with MPI, only worker 0 has an output and a report
  std::string report_text;  // the name of the text that the report scored
};

QuantizeResult quantize(const QuantizeOptions& options);

/// What a run would take.
struct Rehearsal {
  Sizes sizes;
  int64_t calibration_tokens = 0;
  int64_t memory_bytes = 0;
  int64_t disk_bytes = 0;
  double seconds = 0;
};

/// Makes the checks of quantize() that need no weights, and writes nothing.
Rehearsal rehearse(const QuantizeOptions& options);

/// The plan for a format (hf, gguf or chmc; empty for the recipe's own); options.output is not used. It needs only
/// the config, unless it is to `measure` the model's sensitivities as quantize() does.
Sizes plan_sizes(const QuantizeOptions& options, const std::string& format, bool measure);

}  // namespace chmc
