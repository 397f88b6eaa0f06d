#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/check.h"
#include "format/folder_layout.h"
#include "format/gguf_carried_keys.h"
#include "format/gguf_config.h"
#include "format/gguf_file.h"
#include "format/gguf_names.h"
#include "format/gguf_side_files.h"
#include "format/open.h"
#include "format/private_paths.h"
#include "format/zero_tail.h"
#include "grid/ggml_blocks.h"

namespace chmc {
namespace {

/// `rows` rows from `first` on, with the experts of a stack one below the other.
Tensor read_rows(const std::string& name, const GgufEntry& entry, int64_t first, int64_t rows) {
  const int64_t columns = entry.shape.back();
  const auto row_bytes = static_cast<int64_t>(ggml_row_size(entry.type, columns));
  const Tensor bytes = at::empty({rows, row_bytes}, at::kByte);
  entry.file->read(entry.offset + first * row_bytes, rows * row_bytes, bytes.data_ptr());
  const std::optional<at::ScalarType> dense = torch_float_type(entry.type);
  Tensor values = dense ? bytes.view(*dense) : decode_ggml_rows(entry.type, bytes, columns);
  const auto [least, most] = values.aminmax();
  if (!std::isfinite(to_number(least)) || !std::isfinite(to_number(most))) {
    refuse("{}: {} holds values that are not finite", entry.file->path().string(), name);
  }
  return values;
}

const GgufEntry& find_entry(const GgufFile& file, const std::string& name) {
  const auto found = file.tensors.find(name);
  if (found == file.tensors.end()) refuse("the tensor {} is missing", name);
  const ggml_type type = found->second.type;
  if (!torch_float_type(type) && ggml_get_type_traits(type)->to_float == nullptr) {
    refuse("{} has the type {}, which libggml cannot decode", name, ggml_type_name(type));
  }
  return found->second;
}

/// Adds the tensors that went into the config to `used`.
Json read_config(const GgufFile& file, std::set<std::string>& used) {
  const auto has = [&](const std::string& name) { return file.tensors.contains(name); };
  const auto divisors = [&](const std::string& name) {
    if (!has(name)) return std::vector<double>();
    used.insert(name);
    const Tensor values = read_rows(name, find_entry(file, name), 0, 1).to(at::kDouble);
    return std::vector(elements<double>(values).begin(), elements<double>(values).end());
  };
  const int64_t vocabulary = std::ssize(GgufKeys(file.keys, "tokenizer.ggml.").get<Json>("tokens"));
  return gguf_config(file.keys, {.vocabulary = vocabulary, .has = has, .divisors = divisors});
}

void check_tensors(const GgufFile& file, const Architecture& architecture, std::set<std::string> used) {
  for (const auto& [name, shape, parts] : gguf_tensors(architecture)) {
    const std::vector<int64_t>& found = find_entry(file, name).shape;
    const auto longer_than_one = [](int64_t length) { return length > 1; };
    if (!std::ranges::equal(found,
                            std::span(std::find_if(shape.begin(), shape.end() - 1, longer_than_one), shape.end()))) {
      refuse("{} has the shape [{}], but the keys give [{}]", name, fmt::join(found, ", "), fmt::join(shape, ", "));
    }
    used.insert(name);
  }
  for (const auto& [name, entry] : file.tensors) {
    if (!used.contains(name)) refuse("the tensor {} is not supported in a {} model", name, architecture.family);
  }
}

/// llama.cpp keeps the stream in fp32 whatever the weights are, so neither an F16 file nor a quantized one tells
/// whether the model stays within the range of fp16.
at::ScalarType float_type(const GgufFile& file, const Architecture& architecture) {
  const ggml_type type = file.tensors.at(gguf_tensor_name(architecture.sublayers[0].outputs[0].weight)).type;
  return type == GGML_TYPE_F32 ? at::kFloat : at::kBFloat16;
}

void check_no_zero_tails(const GgufFile& file) {
  std::map<const InputFile*, std::vector<TensorExtent>> shards;
  for (const auto& [name, entry] : file.tensors) {
    const int64_t rows = entry.bytes / static_cast<int64_t>(ggml_row_size(entry.type, entry.shape.back()));
    shards[entry.file.get()].push_back({.name = name,
                                        .offset = entry.offset,
                                        .bytes = entry.bytes,
                                        .rows = rows,
                                        .rounded = ggml_is_quantized(entry.type)});
  }
  for (const auto& [shard, tensors] : shards) check_no_zero_tail(*shard, tensors);
}

Model describe_file(const GgufFile& file) {
  Model model;
  std::set<std::string> used;
  model.config = read_config(file, used);
  model.architecture = describe(model.config);
  check_tensors(file, model.architecture, std::move(used));
  model.float_type = float_type(file, model.architecture);
  model.quantized =
      std::ranges::any_of(file.tensors, [](const auto& tensor) { return ggml_is_quantized(tensor.second.type); });
  GgufSideFiles side = gguf_side_files(file.keys);
  model.config.update(side.special_ids);
  model.config = with_float_type(model.config, model.float_type);
  model.side_files = std::move(side.files);
  carry_keys(file.keys, model.side_files);
  remove_private_paths(model);
  model.files = file.paths;
  return model;
}

}  // namespace

Model open_gguf(const std::filesystem::path& file) {
  GgufFile parsed = read_gguf_file(file);
  check_no_zero_tails(parsed);
  Model model;
  try {
    model = describe_file(parsed);
  } catch (const InputError& error) {
    const std::string path = parsed.paths.front().string();
    const std::string_view cause = error.what();
    refuse("{}{}", cause.starts_with(path) ? "" : path + ": ", cause);
  }
  model.name = file.filename().string();
  model.read = [tensors = std::make_shared<const std::map<std::string, GgufEntry>>(std::move(parsed.tensors)),
                architecture = std::make_shared<const Architecture>(model.architecture)](const TensorSpec& tensor) {
    const std::string name = gguf_tensor_name(tensor);
    const int64_t rows = tensor.count() / tensor.columns();
    const Tensor values = read_rows(name, tensors->at(name), std::max(tensor.expert, 0) * rows, rows);
    return convert_tensor(*architecture, tensor, values.view(tensor.shape), Direction::kFromGguf);
  };
  return model;
}

}  // namespace chmc
