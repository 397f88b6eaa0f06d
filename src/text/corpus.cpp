#include "text/corpus.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <system_error>
#include <utility>

#include "base/check.h"
#include "base/suggest.h"
#include "text/json_records.h"
#include "text/parquet.h"
#include "text/records.h"
#include "text/text_files.h"
#include "text/text_input.h"
#include "text/unicode.h"

namespace chmc {
namespace {

constexpr size_t kLongestPiece = size_t{1} << 16;

/// Unwinds the readers once the sink has had enough.
struct SinkIsFull : std::exception {};

[[noreturn]] void refuse_too_long(std::string_view origin, size_t most_bytes) {
  refuse("{} takes the text past the limit of {} GiB; give a part of it", origin, most_bytes >> 30);
}

/// Hands documents to a sink, with a blank line between them.
class DocumentJoiner {
 public:
  DocumentJoiner(const TextSink& sink, size_t most_bytes) : sink_(sink), most_bytes_(most_bytes) {}

  void begin_path(const std::string& path) {
    origin_ = origin_of(path);
    has_words_ = false;
  }

  void end_path() const {
    if (!has_words_) refuse("{} is empty: it holds no text", origin_);
  }

  void begin_document() {
    if (std::exchange(started_, true)) write("\n\n");
  }

  void write(std::string_view text) {
    has_words_ = has_words_ || text.find_first_not_of(kBlank) != std::string_view::npos;
    bytes_ += text.size();
    if (bytes_ > most_bytes_) refuse_too_long(origin_, most_bytes_);
    while (!text.empty()) {
      const std::string_view piece = text.substr(0, character_start(text, kLongestPiece));
      text.remove_prefix(piece.size());
      if (!sink_(piece)) throw SinkIsFull();
    }
  }

 private:
  const TextSink& sink_;
  size_t most_bytes_;
  std::string origin_;
  size_t bytes_ = 0;
  bool started_ = false;
  bool has_words_ = false;
};

/// Whether the text opens as {"key", [{"key" or ["text" do.
bool opens_like_json(std::string_view text) {
  const size_t first = text.find_first_not_of(kBlank);
  const size_t quote = text.find_first_not_of("[{ \t\r\n");
  return quote != std::string_view::npos && quote > first && text[quote] == '"';
}

std::string extension_of(const std::string& path) {
  return lower_case(std::filesystem::path(path).extension().string());
}

/// False if the file is plain text, which is then left in `input`.
bool read_records(const std::string& path, TextInput& input, TextRecords& records, bool even_if_txt) {
  const std::string extension = extension_of(path);
  const std::string_view start = input.first_bytes();
  if (start.starts_with("PAR1") && (extension == ".parquet" || start.find('\0') != std::string_view::npos)) {
    read_parquet_records(path, input, records);
    return true;
  }
  if (!input.extend()) return false;
  if (extension == ".parquet") refuse("{} cannot be read as Parquet: it is text", input.origin());
  if (extension == ".csv" || extension == ".tsv") {
    refuse("{}: tables are not read; give JSON Lines or Parquet, or name it .txt to take it whole", input.origin());
  }
  const bool named_json = extension == ".json" || extension == ".jsonl" || extension == ".ndjson";
  if (!named_json && ((extension == ".txt" && !even_if_txt) || !opens_like_json(input.text()))) return false;
  read_json_records(input, records);
  return true;
}

[[noreturn]] void refuse_field_of_plain_text(std::string_view origin, std::string_view field) {
  refuse("{} is plain text, so it has no field {:?}; leave out --field", origin, field);
}

struct FieldProbe {
  bool fits = false;
  std::string fault;  // empty for plain text
};

FieldProbe probe_field(const std::string& path, const std::string& field) {
  try {
    TextInput input(path);
    TextRecords records(field, /*required=*/true, nullptr);
    const bool has_records = read_records(path, input, records, /*even_if_txt=*/true);
    return {.fits = records.done(), .fault = has_records ? path + " is empty: it holds no text" : ""};
  } catch (const InputError& error) {
    return {.fault = error.what()};
  }
}

bool check_field_in_files(const std::vector<std::string>& files, const std::string& field) {
  std::string fault;
  for (const std::string& file : files) {
    if (is_read_once(file)) continue;
    const FieldProbe probe = probe_field(file, field);
    if (probe.fits) return true;
    if (fault.empty()) fault = probe.fault;
  }
  if (std::ranges::any_of(files, is_read_once)) return false;
  if (!fault.empty()) throw InputError(fault);
  refuse_field_of_plain_text(files.front(), field);
}

void read_text_file(const std::string& path, const std::string& field, bool field_fits, RecordText& text,
                    DocumentJoiner& joiner) {
  const bool required = !field.empty() && !field_fits && is_read_once(path);
  const bool even_if_txt =
      !field.empty() && extension_of(path) == ".txt" && (is_read_once(path) || probe_field(path, field).fits);
  TextInput input(path);
  TextRecords records(field, required, &text);
  if (read_records(path, input, records, even_if_txt) || input.text().empty()) return;
  if (required) refuse_field_of_plain_text(input.origin(), field);
  joiner.begin_document();
  do {
    joiner.write(input.text());
    input.consume(input.text().size());
  } while (input.extend());
}

void check_file_sizes(const std::vector<std::string>& files, size_t most_bytes) {
  size_t total = 0;
  for (const std::string& file : files) {
    std::error_code has_no_size;
    const size_t size = std::filesystem::file_size(file, has_no_size);
    total += has_no_size ? 0 : size;
    if (total > most_bytes) refuse_too_long(file, most_bytes);
  }
}

}  // namespace

void stream_corpus(const TextSource& source, const SideFiles& model_files, const TextSink& sink) {
  std::vector<TextFiles> given;
  std::vector<std::string> files;
  for (const std::string& path : source.paths) {
    const TextFiles& found = given.emplace_back(text_files(path));
    files.insert(files.end(), found.paths.begin(), found.paths.end());
    if (found.media.empty()) continue;
    spdlog::warn("{} is not text, and is left out; {} such in {}", found.media.front(), found.media.size(), path);
  }
  check_file_sizes(files, source.most_bytes);
  bool field_fits = source.field.empty() || source.field_fits_another || check_field_in_files(files, source.field);

  DocumentJoiner joiner(sink, source.most_bytes);
  RecordText text(model_files, [&](std::string_view document) {
    joiner.begin_document();
    joiner.write(document);
  });
  try {
    for (size_t index = 0; index < given.size(); ++index) {
      joiner.begin_path(source.paths[index]);
      for (const std::string& file : given[index].paths) {
        read_text_file(file, source.field, field_fits, text, joiner);
        field_fits = field_fits || is_read_once(file);
      }
      joiner.end_path();
    }
  } catch (const SinkIsFull&) {
    return;
  }
}

std::string read_corpus(const std::string& path, const std::string& field, const SideFiles& model_files) {
  std::string text;
  stream_corpus({.paths = {path}, .field = field, .most_bytes = kMaxCorpusBytes}, model_files,
                [&](std::string_view piece) {
                  text += piece;
                  return true;
                });
  return text;
}

bool check_field(const std::vector<std::string>& paths, const std::string& field) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    const std::vector<std::string> found = text_files(path).paths;
    files.insert(files.end(), found.begin(), found.end());
  }
  return check_field_in_files(files, field);
}

}  // namespace chmc
