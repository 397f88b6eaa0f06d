#include "format/folder_card.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "base/digest.h"
#include "base/files.h"
#include "hub/hub.h"

namespace chmc {
namespace {

/// A Markdown code span, within which nothing is markup.
std::string as_code(const Json& value) {
  std::string text = value.is_string() ? value.get<std::string>() : json_line(value);
  std::ranges::replace(text, '`', '\'');
  std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' '; }, ' ');
  return "`" + text + "`";
}

std::string front_matter(const Json& source) {
  std::string lines =
      "---\nlibrary_name: transformers\npipeline_tag: text-generation\ntags: [compressed-tensors, chmc]\n";
  if (source.is_string() && is_hub_id(source.get<std::string>())) {
    const auto id = source.get<std::string>();
    lines += fmt::format("base_model: {}\nbase_model_relation: quantized\n", Json(id.substr(0, id.find('@'))).dump());
  }
  return lines + "---\n";
}

std::string model_card(const Json& record, int64_t weight_bytes) {
  const Json source = record.value("source", Json("a model"));
  std::string card = front_matter(source);
  card += fmt::format("\n# {}, quantized\n\n", as_code(source));
  card +=
      "Made with chmc, in the compressed-tensors format of transformers and vLLM. The source's licence applies.\n\n";
  if (record.contains("recipe")) card += fmt::format("- Recipe: {}\n", as_code(record["recipe"]));
  if (record.contains("calibration")) card += fmt::format("- Calibration: {}\n", as_code(record["calibration"]));
  card += fmt::format("- Weights: {} bytes\n", weight_bytes);
  if (const Json bits = record.value("bpw", Json()); bits.is_number()) {
    card += fmt::format("- Bits per weight of the blocks' linear layers: {:.3f}\n", bits.get<double>());
  }
  if (const Json loss = record.value("kl", Json()); loss.is_number()) {
    card += fmt::format("- KL divergence from the source: {:.4g} ± {:.2g} nats per token, on {} tokens of {}\n",
                        loss.get<double>(), record.at("kl_error").get<double>(), record.at("kl_tokens").get<int64_t>(),
                        as_code(record.at("kl_text")));
  }
  if (record.value(Json::json_pointer("/settings/fold"), false)) {
    card += "\nScales are folded between its layers, so LoRA adapters of the source do not fit it.\n";
  }
  return card;
}

std::string last_line_for(std::string_view card) { return fmt::format("\n<!-- chmc {} -->\n", digest(card)); }

}  // namespace

bool is_unedited_card(std::string_view text) {
  return text.ends_with(last_line_for(text.substr(0, text.size() - last_line_for("").size())));
}

void write_model_card(const Json& record, const fs::path& folder) {
  int64_t bytes = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == ".safetensors") bytes += static_cast<int64_t>(entry.file_size());
  }
  const std::string card = model_card(record, bytes);
  write_file(folder / "README.md", card + last_line_for(card));
}

}  // namespace chmc
