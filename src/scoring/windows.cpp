#include "scoring/windows.h"

#include <algorithm>
#include <array>

#include "base/check.h"
#include "base/suggest.h"
#include "hub/wikitext.h"
#include "model/tokens.h"
#include "text/corpus.h"

namespace chmc {
namespace {

enum class Bos : uint8_t { kBeforeEachWindow, kBeforeText, kOverEachFirstToken };

struct Protocol {
  std::string_view name;
  std::string_view row_separator;  // if set, the text is rebuilt from the rows of the Hugging Face data set
  int64_t window = 0;
  bool half_stride = false;
  int64_t max_tokens = 0;  // 0 for all
  Bos bos = Bos::kBeforeText;
  bool keeps_tail = false;
  bool like_llama_cpp = false;  // drops a last newline, reads special tokens as text, scores second halves
};

constexpr std::array<Protocol, 4> kProtocols{{
    {.name = "default", .window = 2048, .bos = Bos::kBeforeEachWindow, .keeps_tail = true},
    {.name = "gptq", .row_separator = "\n\n", .window = 2048},
    {.name = "study", .row_separator = "\n", .window = 512, .half_stride = true, .max_tokens = 12000},
    {.name = "llama.cpp", .window = 512, .bos = Bos::kOverEachFirstToken, .like_llama_cpp = true},
}};

const Protocol& find_protocol(std::string_view name) {
  std::vector<std::string> names;
  for (const Protocol& protocol : kProtocols) {
    if (protocol.name == lower_case(name)) return protocol;
    names.emplace_back(protocol.name);
  }
  refuse_unknown("protocol", name, names);
}

/// A row is a line with its newline, or nothing if the line is blank.
std::string joined_rows(std::string_view text, std::string_view separator) {
  std::string joined;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size() - 1) + 1;
    const std::string_view line = text.substr(start, end - start);
    if (start > 0) joined += separator;
    if (line.find_first_not_of(" \t\r\n") != std::string_view::npos) joined += line;
    start = end;
  }
  return joined;
}

std::vector<Token> protocol_tokens(const Model& model, const Tokenizer& tokenizer, const Protocol& protocol,
                                   const TextOptions& options) {
  std::string text = read_corpus(options.file.empty() ? fetch_wikitext_test().string() : options.file, options.field,
                                 model.side_files);
  if (!protocol.row_separator.empty()) text = joined_rows(text, protocol.row_separator);
  if (protocol.like_llama_cpp && text.ends_with('\n')) text.pop_back();
  std::vector<Token> tokens =
      encode_for(model, tokenizer, text, protocol.like_llama_cpp ? SpecialTokens::kPlainText : SpecialTokens::kParsed);
  if (const auto bos = tokenizer.bos(); bos && protocol.bos != Bos::kBeforeEachWindow)
    tokens.insert(tokens.begin(), *bos);
  const int64_t most = options.max_tokens.value_or(protocol.max_tokens);
  if (most > 0 && most < std::ssize(tokens)) tokens.resize(most);
  return tokens;
}

}  // namespace

std::vector<Window> text_windows(const Model& model, const TextOptions& options) {
  const Protocol& protocol = find_protocol(options.protocol);
  const int64_t limit = model.architecture.max_positions;
  const int64_t window = options.window.value_or(std::min(protocol.window, limit));
  if (window < 4 || window > limit) refuse("the window must be from 4 to the model's limit of {} tokens", limit);
  const int64_t stride = options.stride.value_or(protocol.half_stride ? window / 2 : window);
  if (stride < 1 || stride > window) refuse("the stride must be from 1 to the window of {} tokens", window);

  const Tokenizer tokenizer = tokenizer_of(model);
  const Tensor tokens = token_tensor(protocol_tokens(model, tokenizer, protocol, options));
  const std::optional<Token> bos = protocol.bos == Bos::kBeforeText ? std::nullopt : tokenizer.bos();
  const int64_t added = bos && protocol.bos == Bos::kBeforeEachWindow ? 1 : 0;
  const int64_t span = window - added;  // of the text in a window

  std::vector<Window> windows;
  for (int64_t start = 0, reached = 0; reached < tokens.size(0); start += std::min(stride, span)) {
    Tensor part = tokens.slice(0, start, start + span);
    if (part.size(0) < span && !protocol.keeps_tail) break;
    const int64_t first_scored = std::max(protocol.like_llama_cpp ? (window / 2) + 1 : 1, reached - start + added);
    reached = start + part.size(0);
    if (bos) part = at::cat({at::full({1}, *bos, at::kLong), part.slice(0, 1 - added)});
    if (first_scored < part.size(0)) windows.push_back({.tokens = part, .first_scored = first_scored});
  }
  if (windows.empty()) {
    refuse("the text has {} tokens, too few for the {} protocol, which needs {}", tokens.size(0), protocol.name,
           protocol.keeps_tail ? 2 : window);
  }
  return windows;
}

std::vector<Window> whole_windows(const Tensor& sequences) {
  std::vector<Window> windows;
  for (const Tensor& tokens : sequences.unbind()) windows.push_back({.tokens = tokens});
  return windows;
}

}  // namespace chmc
