#include "format/gguf_header.h"

#include <algorithm>
#include <utility>

namespace chmc {

GgufHeader::GgufHeader(const Json& keys) : context_(gguf_init_empty()) {
  // Tools show the keys in the file's order.
  for (const bool general : {true, false}) {
    for (const auto& [key, value] : keys.items()) {
      if (key.starts_with("general.") == general) set(key, value);
    }
  }
}

void GgufHeader::set(const std::string& key, const Json& value) {
  if (value.is_array()) {
    set_list(key.c_str(), value);
  } else if (value.is_string()) {
    gguf_set_val_str(context_.get(), key.c_str(), value.get_ref<const std::string&>().c_str());
  } else if (value.is_boolean()) {
    gguf_set_val_bool(context_.get(), key.c_str(), value);
  } else if (value.is_number_float()) {
    gguf_set_val_f32(context_.get(), key.c_str(), value);
  } else if (const auto whole = value.get<int64_t>(); std::in_range<uint32_t>(whole)) {
    gguf_set_val_u32(context_.get(), key.c_str(), value);
  } else if (value.is_number_unsigned()) {
    gguf_set_val_u64(context_.get(), key.c_str(), value);
  } else if (std::in_range<int32_t>(whole)) {
    gguf_set_val_i32(context_.get(), key.c_str(), value);
  } else {
    gguf_set_val_i64(context_.get(), key.c_str(), value);
  }
}

void GgufHeader::set_list(const char* key, const Json& list) {
  if (list.empty() || list.front().is_string()) {
    std::vector<const char*> texts;
    for (const Json& text : list) texts.push_back(text.get_ref<const std::string&>().c_str());
    gguf_set_arr_str(context_.get(), key, texts.data(), texts.size());
  } else if (list.front().is_number_float()) {
    gguf_set_arr_data(context_.get(), key, GGUF_TYPE_FLOAT32, list.get<std::vector<float>>().data(), list.size());
  } else if (list.front().is_boolean()) {
    gguf_set_arr_data(context_.get(), key, GGUF_TYPE_BOOL, list.get<std::vector<int8_t>>().data(), list.size());
  } else if (std::ranges::all_of(list, [](int64_t whole) { return std::in_range<int32_t>(whole); })) {
    gguf_set_arr_data(context_.get(), key, GGUF_TYPE_INT32, list.get<std::vector<int32_t>>().data(), list.size());
  } else {
    gguf_set_arr_data(context_.get(), key, GGUF_TYPE_INT64, list.get<std::vector<int64_t>>().data(), list.size());
  }
}

void GgufHeader::mark_shard(int64_t shard, int64_t shards, int64_t tensors_in_all) {
  gguf_set_val_u16(context_.get(), "split.no", static_cast<uint16_t>(shard));
  gguf_set_val_u16(context_.get(), "split.count", static_cast<uint16_t>(shards));
  gguf_set_val_i32(context_.get(), "split.tensors.count", static_cast<int32_t>(tensors_in_all));
}

void GgufHeader::add_tensor(const std::string& name, const std::vector<int64_t>& shape) {
  const ggml_context_ptr scratch(ggml_init({.mem_size = ggml_tensor_overhead(), .no_alloc = true}));
  const std::vector<int64_t> lengths(shape.rbegin(), shape.rend());
  ggml_tensor* tensor = ggml_new_tensor(scratch.get(), GGML_TYPE_F32, static_cast<int>(shape.size()), lengths.data());
  gguf_add_tensor(context_.get(), ggml_set_name(tensor, name.c_str()));
}

void GgufHeader::set_type(const std::string& name, ggml_type type) {
  gguf_set_tensor_type(context_.get(), name.c_str(), type);
}

int64_t GgufHeader::size() const { return static_cast<int64_t>(gguf_get_meta_size(context_.get())); }

std::string GgufHeader::bytes() const {
  std::string header(size(), '\0');
  gguf_get_meta_data(context_.get(), header.data());
  return header;
}

}  // namespace chmc
