// libggml's reader is not used: it ends the process on some damaged headers, such as one with a run of zeros.
#include "format/gguf_file.h"

#include <gguf.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <regex>

#include "base/tensor.h"
#include "format/safetensors.h"

namespace chmc {
namespace {

constexpr int64_t kMaxValues = int64_t{1} << 23;  // keys and their elements, in one header
constexpr int64_t kMaxTensors = int64_t{1} << 20;
constexpr int64_t kMaxTensorElements = int64_t{1} << 48;

/// The double with the same shortest decimal form, so that 1e-5 reads as it was written.
double widen(float value) {
  if (!std::isfinite(value)) return value;
  const std::string digits = fmt::format("{}", value);
  double wide = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), wide);
  return wide;
}

class HeaderParser {
 public:
  explicit HeaderParser(const fs::path& path) : file_(std::make_shared<const InputFile>(path)) {}

  GgufFile parse() {
    if (file_->size() < 4 || take(4) != GGUF_MAGIC) refuse("{} is not a GGUF file", name());
    const auto version = number<uint32_t>();
    if (version != 2 && version != 3) {
      refuse("{} has GGUF version {}; only little-endian versions 2 and 3 are read", name(), version);
    }
    const auto tensors = number<int64_t>();
    if (tensors < 0 || tensors > kMaxTensors) damaged("it claims to hold {} tensors", tensors);
    GgufFile parsed{.keys = Json::object(), .paths = {file_->path()}};
    for (int64_t left = value_count(); left > 0; --left) {
      const std::string key = text();
      if (key.empty() || parsed.keys.contains(key)) damaged("a key is empty or comes twice");
      parsed.keys[key] = value();
    }
    for (int64_t i = 0; i < tensors; ++i) {
      const std::string tensor = text();
      if (tensor.empty() || tensor.size() >= GGML_MAX_NAME) damaged("a tensor's name is empty or too long");
      if (!parsed.tensors.emplace(tensor, entry(tensor)).second) damaged("{} comes twice", tensor);
    }
    place_tensors(parsed);
    return parsed;
  }

 private:
  std::string name() const { return file_->path().string(); }

  template <typename... Args>
  [[noreturn]] void damaged(fmt::format_string<Args...> cause, Args&&... args) const {
    refuse("{} is damaged: {}", name(), fmt::format(cause, std::forward<Args>(args)...));
  }

  std::string_view take(int64_t count) {
    constexpr int64_t kReadAhead = int64_t{1} << 20;
    if (count < 0 || count > kMaxHeaderBytes - position_) damaged("its header passes {} bytes", kMaxHeaderBytes);
    const auto loaded = std::ssize(loaded_);
    if (const int64_t missing = position_ + count - loaded; missing > 0) {
      loaded_ += file_->read(loaded, std::max(missing, std::min(kReadAhead, file_->size() - loaded)));
    }
    return std::string_view(loaded_).substr(std::exchange(position_, position_ + count), count);
  }

  template <typename T>
  T number() {
    T read{};
    const std::string_view bytes = take(sizeof(T));
    std::memcpy(&read, bytes.data(), bytes.size());
    return read;
  }

  std::string text() { return std::string(take(number<int64_t>())); }

  int64_t value_count() {
    const auto count = number<int64_t>();
    if (count < 0 || count > kMaxValues - values_) damaged("its header has more than {} values", kMaxValues);
    values_ += count;
    return count;
  }

  Json scalar(int32_t type) {
    // clang-format off
    switch (type) {
      case GGUF_TYPE_UINT8: return number<uint8_t>();
      case GGUF_TYPE_INT8: return number<int8_t>();
      case GGUF_TYPE_UINT16: return number<uint16_t>();
      case GGUF_TYPE_INT16: return number<int16_t>();
      case GGUF_TYPE_UINT32: return number<uint32_t>();
      case GGUF_TYPE_INT32: return number<int32_t>();
      case GGUF_TYPE_UINT64: return number<uint64_t>();
      case GGUF_TYPE_INT64: return number<int64_t>();
      case GGUF_TYPE_FLOAT32: return widen(number<float>());
      case GGUF_TYPE_FLOAT64: return number<double>();
      case GGUF_TYPE_BOOL: return number<uint8_t>() != 0;
      case GGUF_TYPE_STRING: return text();
      default: damaged("a value has the unknown type {}", type);
    }
    // clang-format on
  }

  Json value() {
    if (const auto type = number<int32_t>(); type != GGUF_TYPE_ARRAY) return scalar(type);
    const auto type = number<int32_t>();
    Json list = Json::array();
    for (int64_t left = value_count(); left > 0; --left) list.push_back(scalar(type));
    return list;
  }

  /// Its offset counts from the start of the data.
  GgufEntry entry(const std::string& tensor) {
    GgufEntry read{.file = file_};
    const auto dimensions = number<uint32_t>();
    if (dimensions < 1 || dimensions > GGML_MAX_DIMS) damaged("{} has {} dimensions", tensor, dimensions);
    int64_t count = 1;
    for (uint32_t i = 0; i < dimensions; ++i) {
      const auto length = number<int64_t>();
      if (length < 1 || length > kMaxTensorElements / count) damaged("{} has a dimension of {}", tensor, length);
      count *= length;
      read.shape.insert(read.shape.begin(), length);
    }
    while (read.shape.size() > 1 && read.shape.front() == 1) read.shape.erase(read.shape.begin());
    const auto type = number<int32_t>();
    if (type < 0 || type >= GGML_TYPE_COUNT || ggml_blck_size(static_cast<ggml_type>(type)) == 0) {
      refuse("{}: {} has type {}, which this libggml does not know", name(), tensor, type);
    }
    read.type = static_cast<ggml_type>(type);
    if (read.shape.back() % ggml_blck_size(read.type) != 0) damaged("the rows of {} are not whole blocks", tensor);
    read.bytes = static_cast<int64_t>(ggml_row_size(read.type, count));
    read.offset = number<int64_t>();
    return read;
  }

  /// The tensors must follow one another from the start of the data, each at a multiple of the alignment.
  void place_tensors(GgufFile& parsed) const {
    const Json given = parsed.keys.value(GGUF_KEY_GENERAL_ALIGNMENT, Json(GGUF_DEFAULT_ALIGNMENT));
    const int64_t alignment = given.is_number_integer() ? given.get<uint32_t>() : 0;
    if (!std::has_single_bit(static_cast<uint64_t>(alignment))) damaged("its alignment is not a power of two");
    std::multimap<int64_t, std::string> by_offset;
    for (const auto& [tensor, place] : parsed.tensors) by_offset.emplace(place.offset, tensor);
    const int64_t data_start = ceil_divide(position_, alignment) * alignment;
    int64_t expected = 0;
    for (const auto& [offset, tensor] : by_offset) {
      GgufEntry& place = parsed.tensors.at(tensor);
      if (offset != expected) damaged("{} does not start where the tensor before it ends", tensor);
      place.offset += data_start;
      if (place.offset + place.bytes > file_->size()) {
        refuse("{} is cut short: it ends at byte {}, before the end of {}", name(), file_->size(), tensor);
      }
      expected += ceil_divide(place.bytes, alignment) * alignment;
    }
    // Bytes that were added in the middle shift every tensor after them.
    if (const int64_t more = file_->size() - data_start - expected; more > 0) {
      damaged("{} of its bytes belong to no tensor; get the file again", more);
    }
  }

  std::shared_ptr<const InputFile> file_;
  std::string loaded_;  // the start of the file
  int64_t position_ = 0;
  int64_t values_ = 0;
};

/// The name that a shard's name was made from; empty if it is not a shard's name.
fs::path whole_path(const fs::path& shard) {
  static const std::regex suffix(R"(-\d{5}-of-\d{5}\.gguf$)");
  const std::string name = shard.filename().string();
  return std::regex_search(name, suffix) ? shard.parent_path() / std::regex_replace(name, suffix, ".gguf") : "";
}

/// `path` if there is such a file, or else one of its shards if there are any.
fs::path existing_file(const fs::path& path) {
  std::error_code unreadable;
  if (fs::exists(path, unreadable) || unreadable) return path;
  for (const auto& file : fs::directory_iterator(fs::absolute(path).parent_path(), unreadable)) {
    if (whole_path(file.path()).filename() == path.filename()) return path.parent_path() / file.path().filename();
  }
  refuse("there is no file {}", path.string());
}

int64_t split_key(const GgufFile& file, const std::string& key) {
  const Json value = file.keys.value(key, Json(0));
  return value.is_number_integer() ? value.get<int64_t>() : -1;
}

GgufFile read_shards(const fs::path& whole, int64_t shards) {
  GgufFile all;
  for (int64_t index = 0; index < shards; ++index) {
    const fs::path path = gguf_shard_path(whole, index, shards);
    GgufFile shard = HeaderParser(path).parse();
    all.tensors.merge(shard.tensors);
    if (split_key(shard, "split.no") != index || !shard.tensors.empty()) {
      refuse("{} is not shard {} of this model", path.string(), index + 1);
    }
    if (index == 0) all.keys = std::move(shard.keys);
    all.paths.push_back(path);
  }
  return all;
}

}  // namespace

GgufFile read_gguf_file(const fs::path& path) {
  const fs::path found = existing_file(path);
  GgufFile file = HeaderParser(found).parse();
  const int64_t shards = split_key(file, "split.count");
  if (shards <= 1) return file;
  const fs::path whole = whole_path(found);
  if (whole.empty()) {
    refuse("{} is one of {} shards, which must be named like {}", found.string(), shards,
           gguf_shard_path("model.gguf", 0, shards).string());
  }
  return read_shards(whole, shards);
}

fs::path gguf_shard_path(const fs::path& whole, int64_t shard, int64_t shards) {
  return whole.parent_path() / fmt::format("{}-{:05}-of-{:05}.gguf", whole.stem().string(), shard + 1, shards);
}

}  // namespace chmc
