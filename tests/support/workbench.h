#pragma once

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/files.h"
#include "base/product.h"
#include "base/random.h"
#include "chmc/error.h"
#include "chmc/progress.h"
#include "chmc/quantize.h"
#include "format/open.h"
#include "format/safetensors.h"
#include "model/forward.h"
#include "support/logits.h"
#include "support/tiny_model.h"

namespace chmc::test {

/// An output's name for each format.
inline std::vector<std::string> output_names() { return {"out", "out.gguf", "out.chmc"}; }

inline Json tiny_config_with(const Json& changes, const std::string& family = "llama") {
  Json config = tiny_config(family);
  config.update(changes);
  return config;
}

/// A folder with a tiny model and a text, and quick options for quantizing the one on the other.
class Workbench {
 public:
  explicit Workbench(const Json& config = tiny_config(), at::ScalarType type = at::kBFloat16) {
    write_tiny_model(model(), config, type);
    std::string printable;
    const Tensor draws = Random(1).uniform({3000});
    for (const float draw : elements<float>(draws)) printable += static_cast<char>(' ' + static_cast<int>(95 * draw));
    write_file(text(), printable);
  }

  /// A job leaves its choice of arithmetic to the process, and so to other tests.
  ~Workbench() { allow_fixed_point(false); }
  Workbench(const Workbench&) = delete;
  Workbench& operator=(const Workbench&) = delete;

  std::string operator/(const std::string& name) const { return (folder_ / name).string(); }
  std::string model() const { return *this / "model"; }
  std::string text() const { return *this / "text.txt"; }

  /// Lets `change` alter, in fp32, each of the model's tensors with `part` in its name.
  void alter(const std::string& part, const std::function<void(const Tensor&)>& change) const {
    const fs::path file = fs::path(model()) / "model.safetensors";
    TensorMap tensors = SafetensorsReader(file).read_all();
    for (auto& [name, tensor] : tensors) {
      if (name.find(part) == std::string::npos) continue;
      const Tensor values = tensor.to(at::kFloat);
      change(values);
      tensor = values.to(tensor.scalar_type());
    }
    save_tensors(file, tensors, {{"format", "pt"}});
  }

  QuantizeOptions options(const std::string& output, const SizeOptions& size = {},
                          const std::string& recipe = "default") const {
    return {.model = model(),
            .output = *this / output,
            .size = size,
            .recipe = recipe,
            .calibration = {.file = text(), .samples = 8, .length = 32},
            .report = false,
            .force = true,
            .runtime = {.device = "cpu", .threads = 1}};
  }

  /// How far an output's logits are from the model's on unseen tokens, relative to their size. NaN if any is.
  double logit_error(const std::string& output) const {
    const Tensor tokens = (Random(2).uniform({2, 32}) * 256).to(at::kLong);
    const Tensor wanted = all_logits(open_model(model()), tokens).to(at::kDouble);
    return to_number((all_logits(open_model(output), tokens) - wanted).norm() / (wanted.norm() + 1e-6));
  }

 private:
  TemporaryFolder folder_;
};

/// The bytes of a file, or of each file under a folder.
inline std::map<std::string, std::string> contents_of(const fs::path& path) {
  if (!fs::is_directory(path)) return {{"", read_file(path)}};
  std::map<std::string, std::string> files;
  for (const fs::path& file : fs::recursive_directory_iterator(path)) {
    if (fs::is_regular_file(file)) files[file.lexically_relative(path).string()] = read_file(file);
  }
  return files;
}

/// Listens to the jobs' progress until the end of the scope.
struct Listening {
  explicit Listening(ProgressListener listener) { set_progress_listener(std::move(listener)); }
  ~Listening() { set_progress_listener({}); }
  Listening(const Listening&) = delete;
  Listening& operator=(const Listening&) = delete;
};

/// Asks the run to stop once it has rounded that many sublayers.
inline void stop_after(int64_t sublayers, const QuantizeOptions& options) {
  const Listening listening([&](std::string_view stage, int64_t done, int64_t /*total*/) {
    if (stage == "quantizing" && done == sublayers) request_stop();
  });
  EXPECT_THROW(quantize(options), Interrupted);
}

/// How often each stage of `job` began.
inline std::map<std::string, int> stages_of(const std::function<void()>& job) {
  std::map<std::string, int> counts;
  const Listening listening([&](std::string_view stage, int64_t done, int64_t /*total*/) {
    if (done == 0) ++counts[std::string(stage)];
  });
  job();
  return counts;
}

}  // namespace chmc::test
