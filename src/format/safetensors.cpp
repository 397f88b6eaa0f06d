#include "format/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "base/check.h"
#include "base/json.h"

namespace chmc {
namespace {

static_assert(std::endian::native == std::endian::little, "files are read and written as they lie in memory");

constexpr size_t kMaxTensorDimensions = 32;

constexpr std::array<std::pair<std::string_view, at::ScalarType>, 10> kTypes{{
    {"F32", at::kFloat},
    {"F16", at::kHalf},
    {"BF16", at::kBFloat16},
    {"F64", at::kDouble},
    {"U8", at::kByte},
    {"I8", at::kChar},
    {"I16", at::kShort},
    {"I32", at::kInt},
    {"I64", at::kLong},
    {"BOOL", at::kBool},
}};

std::optional<at::ScalarType> scalar_type(std::string_view name) {
  for (const auto& [spelling, type] : kTypes) {
    if (spelling == name) return type;
  }
  return std::nullopt;
}

std::string_view type_name(at::ScalarType wanted) {
  for (const auto& [spelling, type] : kTypes) {
    if (type == wanted) return spelling;
  }
  fail("safetensors has no type {}", c10::toString(wanted));
}

bool size_fits_shape(const SafetensorsReader::Entry& entry) {
  const auto type = scalar_type(entry.type);
  if (!type) return true;  // Refused if it is ever read.
  auto bytes = static_cast<int64_t>(c10::elementSize(*type));
  int64_t extent = 1;  // Without the zeros, which would hide an overflow of the strides.
  for (const int64_t size : entry.shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) return false;
    if (__builtin_mul_overflow(extent, std::max<int64_t>(size, 1), &extent)) return false;
  }
  return bytes == entry.bytes;
}

std::vector<int64_t> integers(const Json& list) {
  std::vector<int64_t> values;
  for (const Json& value : list.get_ref<const Json::array_t&>()) {
    values.push_back(static_cast<int64_t>(value.get_ref<const Json::number_unsigned_t&>()));
  }
  return values;
}

SafetensorsReader::Entry parse_entry(const InputFile& file, int64_t data_start, const std::string& name,
                                     const Json& fields) {
  const std::vector<int64_t> range = integers(fields.at("data_offsets"));
  if (range.size() != 2 || range[0] < 0 || range[1] < range[0]) {
    refuse("{}: tensor {} has invalid offsets", file.path().string(), name);
  }
  if (range[1] > file.size() - data_start) {
    refuse("{} is cut short: tensor {} passes its end at byte {}", file.path().string(), name, file.size());
  }
  SafetensorsReader::Entry entry{.type = fields.at("dtype").get<std::string>(),
                                 .shape = integers(fields.at("shape")),
                                 .offset = data_start + range[0],
                                 .bytes = range[1] - range[0]};
  if (entry.shape.size() > kMaxTensorDimensions) {
    refuse("{}: tensor {} has more than {} dimensions", file.path().string(), name, kMaxTensorDimensions);
  }
  if (!size_fits_shape(entry)) refuse("{}: the size of tensor {} does not fit its shape", file.path().string(), name);
  return entry;
}

/// As in the safetensors library, the tensors must fill the data exactly: bytes that were added anywhere, such as by a
/// download that resumed at the wrong place, shift all that follows them.
void check_filled(const InputFile& file, int64_t data_start,
                  const std::map<std::string, SafetensorsReader::Entry>& entries) {
  std::vector<std::pair<int64_t, int64_t>> ranges{{file.size(), file.size()}};
  for (const auto& [name, entry] : entries) ranges.emplace_back(entry.offset, entry.offset + entry.bytes);
  std::ranges::sort(ranges);
  int64_t filled = data_start;
  for (const auto& [begin, end] : ranges) {
    if (begin < filled) refuse("{}: tensors overlap", file.path().string());
    if (begin > filled) {
      refuse("{} is damaged: {} of its bytes belong to no tensor; get the file again", file.path().string(),
             begin - filled);
    }
    filled = end;
  }
}

std::string entry_text(const std::string& name, std::string_view type, const std::vector<int64_t>& shape, int64_t begin,
                       int64_t end) {
  const Json fields{{"dtype", type}, {"shape", shape}, {"data_offsets", {begin, end}}};
  return Json(name).dump() + ":" + fields.dump() + ",";
}

std::string header_text(const std::string& entries, const StringMap& metadata) {
  return "{" + entries + "\"__metadata__\":" + Json(metadata).dump() + "}";
}

}  // namespace

SafetensorsReader::SafetensorsReader(const fs::path& path) : file_(std::make_shared<InputFile>(path)) {
  uint64_t length = 0;
  file_->read(0, kHeaderLengthBytes, &length);
  if (length > kMaxHeaderBytes) {
    if (file_->read(0, kHeaderLengthBytes) == "version ") {
      refuse("{} is a Git LFS pointer; get the file itself with git lfs pull", path.string());
    }
    refuse("{} is not a safetensors file, or its header passes the limit of {} bytes", path.string(), kMaxHeaderBytes);
  }
  const int64_t data_start = kHeaderLengthBytes + static_cast<int64_t>(length);
  const Json header =
      parse_json(file_->read(kHeaderLengthBytes, data_start - kHeaderLengthBytes), "the header of " + path.string());
  try {
    for (const auto& [name, fields] : header.get_ref<const Json::object_t&>()) {
      if (name != "__metadata__") {
        entries_.emplace(name, parse_entry(*file_, data_start, name, fields));
      } else if (!fields.is_null()) {
        metadata_ = fields.get<StringMap>();
      }
    }
  } catch (const Json::exception& error) {
    refuse("{} has a malformed safetensors header: {}", path.string(), error.what());
  }
  check_filled(*file_, data_start, entries_);
}

Tensor SafetensorsReader::read(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) refuse("{} has no tensor {}", file_->path().string(), name);
  const Entry& entry = found->second;
  const auto type = scalar_type(entry.type);
  if (!type) refuse("{}: tensor {} has the type {}, which is not supported", file_->path().string(), name, entry.type);
  Tensor tensor = at::empty(entry.shape, *type);
  file_->read(entry.offset, entry.bytes, tensor.data_ptr());
  return tensor;
}

TensorMap SafetensorsReader::read_all() const {
  TensorMap tensors;
  for (const auto& [name, entry] : entries_) tensors.emplace(name, read(name));
  return tensors;
}

SafetensorsWriter::SafetensorsWriter(const fs::path& path, int64_t header_room)
    : file_(path), data_start_(kHeaderLengthBytes + (ceil_divide(header_room, 8) * 8)) {
  file_.append(std::string(data_start_, ' '));
}

int64_t SafetensorsWriter::entry_room(const std::string& name) {
  constexpr int64_t kWidest = 999'999'999'999;
  return std::ssize(entry_text(name, "BF16", {kWidest, 9'999'999}, kWidest, kWidest));
}

int64_t SafetensorsWriter::metadata_room(const StringMap& metadata) { return std::ssize(header_text("", metadata)); }

void SafetensorsWriter::add(const std::string& name, const Tensor& tensor) {
  const Tensor packed = tensor.cpu().contiguous();
  const int64_t begin = file_.size() - data_start_;
  file_.append(packed.const_data_ptr(), static_cast<int64_t>(packed.nbytes()));
  entries_ +=
      entry_text(name, type_name(packed.scalar_type()), packed.sizes().vec(), begin, file_.size() - data_start_);
}

int64_t SafetensorsWriter::finish(const StringMap& metadata) {
  const std::string header = header_text(entries_, metadata);
  const int64_t room = data_start_ - kHeaderLengthBytes;
  if (std::ssize(header) > room) fail("a safetensors header needs {} bytes, but has room for {}", header.size(), room);
  file_.write_at(0, &room, kHeaderLengthBytes);
  file_.write_at(kHeaderLengthBytes, header.data(), std::ssize(header));
  file_.commit();
  return file_.size();
}

void save_tensors(const fs::path& path, const TensorMap& tensors, const StringMap& metadata) {
  int64_t room = SafetensorsWriter::metadata_room(metadata);
  for (const auto& [name, tensor] : tensors) room += SafetensorsWriter::entry_room(name) + (8 * tensor.dim());
  SafetensorsWriter writer(path, room);
  for (const auto& [name, tensor] : tensors) writer.add(name, tensor);
  writer.finish(metadata);
}

}  // namespace chmc
