#include "format/chmc_container.h"

#include <c10/util/accumulate.h>
#include <fmt/ranges.h>
#include <xxhash.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>
#include <ranges>
#include <utility>

#include "base/check.h"
#include "base/files.h"
#include "format/file_limits.h"

namespace chmc::container {
namespace {

constexpr const char* kFilesCodec = "zstd";
constexpr const char* kFilesPart = "frame";
constexpr size_t kMaxDimensions = 4;

constexpr std::array kPartTypes{at::kFloat, at::kHalf,  at::kBFloat16, at::kByte,
                                at::kChar,  at::kShort, at::kInt,      at::kLong};

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> fields;
  for (const auto field : std::views::split(text, separator)) fields.emplace_back(field.begin(), field.end());
  return fields;
}

int64_t parse_count(std::string_view text) {
  int64_t count = -1;
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), std::to_address(text.end()), count);
  if (error != std::errc() || end != std::to_address(text.end()) || count < 0) refuse("\"{:.40}\" is not a size", text);
  return count;
}

/// A shape whose product, times the size of any element, is far from overflowing.
std::vector<int64_t> parse_shape(std::string_view text) {
  constexpr double kMaxElements = 0x1p48;
  std::vector<int64_t> shape;
  double extent = 1;
  for (const std::string_view field : split(text, 'x')) {
    shape.push_back(parse_count(field));
    extent *= static_cast<double>(std::max<int64_t>(shape.back(), 1));
  }
  if (shape.size() > kMaxDimensions || extent > kMaxElements) refuse("the shape {:.40} is too large", text);
  return shape;
}

Description::Part parse_part(std::string_view text) {
  const std::vector<std::string_view> fields = split(text, ':');
  if (fields.size() != 3) refuse("\"{:.40}\" does not describe a part", text);
  Description::Part part{
      .name = std::string(fields[0]), .type = named_type(fields[1]), .shape = parse_shape(fields[2])};
  part.bytes = c10::multiply_integers(part.shape) * static_cast<int64_t>(c10::elementSize(part.type));
  return part;
}

void append_file(std::string& joined, std::string_view name, std::string_view contents) {
  joined.append(name).append(1, '\0').append(std::to_string(contents.size())).append(1, '\0').append(contents);
}

std::string_view take(std::string_view& rest, size_t count) {
  if (count > rest.size()) refuse("the list of files is cut short");
  return std::exchange(rest, rest.substr(count)).substr(0, count);
}

void check_file_name(std::string_view name) {
  if (!stays_inside(name)) refuse("the side file {:?} lies outside the model's folder", name);
}

std::string_view files_frame(const Encoded& encoded) {
  if (encoded.codec != kFilesCodec || encoded.shape.size() != 1 || !encoded.parts.contains(kFilesPart)) {
    refuse("the files are not stored as one zstd frame");
  }
  if (encoded.shape[0] > kMaxSideFilesBytes) refuse("the files pass the limit of {} bytes", kMaxSideFilesBytes);
  const std::string_view frame = bytes_of(encoded.parts.at(kFilesPart));
  return frame;
}

/// Decompresses only as far as it is asked, so that a file's size is checked before it takes memory.
class FilesStream {
 public:
  FilesStream(std::string_view frame, int64_t bytes) : input_{frame.data(), frame.size(), 0}, left_(bytes) {}

  bool ended() const { return left_ == 0; }

  std::string take(int64_t count) {
    if (count > left_) refuse("the list of files is cut short");
    left_ -= count;
    std::string bytes(count, '\0');
    for (ZSTD_outBuffer output{bytes.data(), bytes.size(), 0}; output.pos < output.size;) {
      const size_t before = input_.pos + output.pos;
      const size_t result = ZSTD_decompressStream(context_.get(), &output, &input_);
      if (ZSTD_isError(result) != 0 || input_.pos + output.pos == before) refuse("the files cannot be decompressed");
    }
    return bytes;
  }

  /// Up to a zero byte.
  std::string take_field() {
    constexpr size_t kMaxFieldBytes = 4096;
    std::string field;
    for (char letter = take(1)[0]; letter != '\0'; letter = take(1)[0]) {
      if (field.size() == kMaxFieldBytes) refuse("a file's name has more than {} bytes", kMaxFieldBytes);
      field += letter;
    }
    return field;
  }

 private:
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  ZSTD_inBuffer input_;
  int64_t left_;
};

}  // namespace

std::string checksum(std::string_view bytes) { return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size())); }

std::string metadata_checksum(const StringMap& metadata) {
  std::string text;
  for (const auto& [key, value] : metadata) {
    if (key != kChecksumKey) text.append(key).append(1, '\0').append(value).append(1, '\0');
  }
  return checksum(text);
}

std::string type_name(at::ScalarType type) { return std::string(c10::getDtypeNames(type).first); }

at::ScalarType named_type(std::string_view name) {
  for (const at::ScalarType type : kPartTypes) {
    if (type_name(type) == name) return type;
  }
  refuse("the type {:.40} is not supported", name);
}

std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()};
}

Description Description::parse(std::string_view text, int64_t entry_bytes) {
  const std::vector<std::string_view> fields = split(text, ' ');
  if (fields.size() < 4) refuse("its description is malformed");
  Description description{
      .codec = std::string(fields[0]), .shape = parse_shape(fields[1]), .checksum = std::string(fields[2])};
  for (size_t field = 3; field < fields.size() && entry_bytes >= 0; ++field) {
    description.parts.push_back(parse_part(fields[field]));
    entry_bytes -= description.parts.back().bytes;
  }
  if (entry_bytes != 0) refuse("its parts do not add up to its size");
  return description;
}

std::string Description::text() const {
  std::string text = fmt::format("{} {} {}", codec, fmt::join(shape, "x"), checksum);
  for (const Part& part : parts) {
    text += fmt::format(" {}:{}:{}", part.name, type_name(part.type), fmt::join(part.shape, "x"));
  }
  return text;
}

Entry join_parts(const Encoded& encoded) {
  Entry entry{.description = {.codec = encoded.codec, .shape = encoded.shape}};
  std::vector<Tensor> bytes;
  for (const auto& [name, part] : encoded.parts) {
    entry.description.parts.push_back({.name = name, .type = part.scalar_type(), .shape = part.sizes().vec()});
    bytes.push_back(part.flatten().view(at::kByte));
  }
  entry.data = bytes.size() == 1 ? encoded.parts.begin()->second : at::cat(bytes);
  entry.description.checksum = checksum(bytes_of(entry.data));
  return entry;
}

Encoded split_parts(const Entry& entry) {
  std::string_view rest = bytes_of(entry.data);
  if (checksum(rest) != entry.description.checksum) refuse("its checksum does not match: the file is damaged");
  Encoded encoded{.codec = entry.description.codec, .shape = entry.description.shape};
  for (const Description::Part& part : entry.description.parts) {
    Tensor& values = encoded.parts[part.name];
    if (entry.description.parts.size() == 1 && part.bytes > 0) {
      values = entry.data.view(part.type).view(part.shape);
    } else {  // A copy, since a later part need not be aligned.
      values = at::empty(part.shape, part.type);
      std::ranges::copy(take(rest, part.bytes), static_cast<char*>(values.data_ptr()));
    }
  }
  return encoded;
}

std::string join_files(const Files& files) {
  std::string joined;
  const std::string config = python_json(files.config);
  parse_config(config, "the config, once indented,");
  append_file(joined, "config.json", config);
  SideFileBudget budget;
  for (const auto& [name, contents] : files.side_files) {
    budget.add(name, std::ssize(contents));
    check_file_name(name);
    append_file(joined, name, contents);
  }
  if (std::ssize(joined) > kMaxSideFilesBytes) {
    refuse("the side files have {} bytes; the limit of a .chmc file is {}", joined.size(), kMaxSideFilesBytes);
  }
  return joined;
}

Encoded compress_files(std::string_view joined) {
  // The strongest level takes half a second a megabyte, which only a small model with a small tokenizer repays.
  constexpr size_t kSmallBytes = size_t{4} << 20;
  const int level = joined.size() <= kSmallBytes ? 19 : 12;
  const Tensor frame = at::empty({static_cast<int64_t>(ZSTD_compressBound(joined.size()))}, at::kByte);
  const size_t size = ZSTD_compress(frame.data_ptr(), frame.nbytes(), joined.data(), joined.size(), level);
  if (ZSTD_isError(size) != 0) fail("cannot compress the side files: {}", ZSTD_getErrorName(size));
  return {.codec = kFilesCodec,
          .shape = {std::ssize(joined)},
          .parts = {{kFilesPart, frame.narrow(0, 0, static_cast<int64_t>(size)).clone()}}};
}

Files unpack_files(const Encoded& encoded) {
  const std::string_view frame = files_frame(encoded);
  FilesStream stream(frame, encoded.shape[0]);
  stream.take_field();  // The config comes first.
  const int64_t config_bytes = parse_count(stream.take_field());
  if (config_bytes > kMaxConfigBytes) refuse("the config has {} bytes; the limit is {}", config_bytes, kMaxConfigBytes);
  Files files{.config = parse_config(stream.take(config_bytes), "the config")};
  for (SideFileBudget budget; !stream.ended();) {
    const std::string name = stream.take_field();
    check_file_name(name);
    const int64_t bytes = parse_count(stream.take_field());
    budget.add(name, bytes);
    files.side_files.emplace(name, stream.take(bytes));
  }
  return files;
}

}  // namespace chmc::container
