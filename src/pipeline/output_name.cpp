#include "pipeline/output_name.h"

#include <algorithm>
#include <array>

#include "base/check.h"
#include "base/files.h"
#include "base/suggest.h"
#include "format/format.h"

namespace chmc {
namespace {

constexpr auto kOwnEndings = std::to_array<std::string_view>({"gguf", "chmc", "safetensors"});
constexpr auto kOtherEndings = std::to_array<std::string_view>(
    {"7z",    "awq",  "bin",     "bnb",   "bz2",      "ckpt",      "coreml", "csv",     "engine",
     "exl2",  "exl3", "ggjt",    "ggml",  "gptq",     "gz",        "h5",     "hdf5",    "htm",
     "html",  "json", "jsonl",   "keras", "litertlm", "llamafile", "md",     "mlmodel", "mlpackage",
     "mlx",   "mnn",  "msgpack", "nemo",  "npy",      "npz",       "onnx",   "ort",     "parquet",
     "pb",    "pdf",  "pickle",  "pkl",   "png",      "pt",        "pt2",    "pte",     "pth",
     "rkllm", "sft",  "st",      "svg",   "tar",      "tflite",    "tgz",    "trt",     "tsv",
     "txt",   "xlsx", "xml",     "xz",    "yaml",     "yml",       "zip",    "zst"});

/// In lower case and without its dot; empty if the name has none.
std::string ending_of(const std::string& output) {
  std::string name = lower_case(fs::path(output).filename().string());
  name.erase(name.find_last_not_of('.') + 1);
  const size_t dot = name.find_last_of(".,");
  return dot == std::string::npos ? "" : name.substr(dot + 1);
}

/// Folders have dots in their names too, as in Qwen2.5-0.5B-4.25bpw, so only known endings and slips for ours count.
bool is_file_ending(const std::string& ending) {
  const auto is_meant = [&](std::string_view own) {
    const bool has_its_letters =
        ending.find_first_not_of(own) == std::string::npos && own.find_first_not_of(ending) == std::string::npos;
    return has_its_letters || edit_distance(ending, own) <= 1;
  };
  return std::ranges::count(kOtherEndings, ending) > 0 || std::ranges::any_of(kOwnEndings, is_meant);
}

bool looks_like_file(const std::string& output) {
  return !fs::is_directory(output) && is_file_ending(ending_of(output));
}

}  // namespace

void check_model_name(const std::string& output) {
  const std::string bare = output.substr(0, output.find_last_not_of('/') + 1);
  if (format_kind(bare) != FormatKind::kFolder) {
    if (bare != output) refuse("{} names both a file and a folder; drop the last slash, or the ending", output);
    return;
  }
  if (!looks_like_file(output)) return;
  if (fs::path(output).filename().string().rfind('.') == 0) {
    refuse("the output {} has no name before its ending; is a shell variable unset?", output);
  }
  refuse(
      "cannot write {}: an output is x.gguf, x.chmc or a folder of safetensors files; for a folder, drop the .{} "
      "or add a slash",
      output, ending_of(output));
}

void check_folder_name(const std::string& output) {
  if (looks_like_file(output)) refuse("{} would be a folder; drop the .{} or add a slash", output, ending_of(output));
}

void check_page_name(const std::string& output) {
  if (output.ends_with('/')) refuse("{} is a folder; name a file such as report.html", output);
  const std::string ending = ending_of(output);
  if (is_file_ending(ending) && !ending.starts_with("htm")) {
    refuse("{} would hold HTML, not .{}; name a file such as report.html", output, ending);
  }
}

}  // namespace chmc
