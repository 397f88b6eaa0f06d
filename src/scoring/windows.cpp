#include "scoring/windows.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/check.h"
#include "base/suggest.h"
#include "hub/wikitext.h"
#include "model/tokens.h"
#include "text/corpus.h"
#include "text/unicode.h"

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

/// Rebuilds a text, which comes in pieces, from its rows. A row is a line with its newline, or nothing if it is blank.
class RowJoiner {
 public:
  explicit RowJoiner(std::string_view separator) : separator_(separator) {}

  std::string joined(std::string_view piece) {
    if (separator_.empty()) return std::string(piece);
    std::string text;
    for (const char byte : piece) {
      if (std::exchange(row_ended_, byte == '\n')) {
        text += separator_;
        pending_.clear();
        has_words_ = false;
      }
      has_words_ = has_words_ || kBlank.find(byte) == std::string_view::npos;
      pending_ += byte;
      if (has_words_) text += std::exchange(pending_, {});
    }
    if (pending_.size() > kMaxTextRecordBytes)
      refuse("the text has a blank line of over {} MiB", kMaxTextRecordBytes >> 20);
    return text;
  }

 private:
  std::string_view separator_;
  std::string pending_;  // the start of a row that may yet be blank
  bool has_words_ = false;
  bool row_ended_ = false;
};

std::vector<Token> protocol_tokens(const Model& model, const Tokenizer& tokenizer, const Protocol& protocol,
                                   const TextOptions& options, bool field_fits_another) {
  const size_t most = std::max<int64_t>(0, options.max_tokens.value_or(protocol.max_tokens));
  const TextSource source{.paths = {options.file.empty() ? fetch_wikitext_test().string() : options.file},
                          .field = options.field,
                          .field_fits_another = field_fits_another,
                          .most_bytes = most > 0 ? kMaxStreamedBytes : kMaxCorpusBytes};
  LeadingTokens leading(tokenizer, most, protocol.like_llama_cpp ? SpecialTokens::kPlainText : SpecialTokens::kParsed);
  RowJoiner rows(protocol.row_separator);
  bool newline_waits = false;  // for more text, without which llama.cpp drops it
  size_t bytes = 0;
  stream_corpus(source, model.side_files, [&](std::string_view piece) {
    bytes += piece.size();
    if (bytes > kMaxCorpusBytes) refuse("at most {} GiB of text is scored; lower --max-tokens", kMaxCorpusBytes >> 30);
    std::string text = (newline_waits ? "\n" : "") + rows.joined(piece);
    newline_waits = protocol.like_llama_cpp && text.ends_with('\n');
    if (newline_waits) text.pop_back();
    return leading.add(text);
  });
  std::vector<Token> tokens = leading.take_for(model);
  if (const auto bos = tokenizer.bos(); bos && protocol.bos != Bos::kBeforeEachWindow)
    tokens.insert(tokens.begin(), *bos);
  if (most > 0 && most < tokens.size()) tokens.resize(most);
  return tokens;
}

}  // namespace

Tensor Window::input() const {
  return opener ? at::cat({at::full({1}, *opener, at::kLong), tokens.slice(0, 1)}) : tokens;
}

std::vector<Window> text_windows(const Model& model, const TextOptions& options, bool field_fits_another) {
  const Protocol& protocol = find_protocol(options.protocol);
  const int64_t limit = model.architecture.max_positions;
  const int64_t window = options.window.value_or(std::min(protocol.window, limit));
  if (window < 4 || window > limit) refuse("the window must be from 4 to the model's limit of {} tokens", limit);
  const int64_t stride = options.stride.value_or(protocol.half_stride ? window / 2 : window);
  if (stride < 1 || stride > window) refuse("the stride must be from 1 to the window of {} tokens", window);

  const Tokenizer tokenizer = tokenizer_of(model);
  std::vector<Token> text = protocol_tokens(model, tokenizer, protocol, options, field_fits_another);
  const int64_t count = std::ssize(text);
  const std::optional<Token> bos = protocol.bos == Bos::kBeforeText ? std::nullopt : tokenizer.bos();
  const int64_t added = bos && protocol.bos == Bos::kBeforeEachWindow ? 1 : 0;
  const int64_t span = window - added;             // of the text in a window
  if (added > 0) text.insert(text.begin(), *bos);  // Every window then has a token before it for BOS to replace.
  const Tensor tokens = token_tensor(std::exchange(text, {}));

  std::vector<Window> windows;
  for (int64_t start = 0, reached = 0, joined_until = 0; reached < count; start += std::min(stride, span)) {
    const int64_t length = std::min(span, count - start);
    if (length < span && !protocol.keeps_tail) break;
    Window part{.tokens = tokens.narrow(0, start, length + added),
                .first_scored = std::max(protocol.like_llama_cpp ? (window / 2) + 1 : 1, reached - start + added),
                .opener = bos};
    part.joins_previous = !windows.empty() && reached < joined_until;
    if (!part.joins_previous) joined_until = reached + span;
    reached = start + length;
    if (2 * stride >= span) {
      part.tokens = part.input();
      part.opener.reset();
    }
    if (part.first_scored < length + added) windows.push_back(std::move(part));
  }
  if (windows.empty()) {
    refuse("the text has {} tokens, too few for the {} protocol, which needs {}", count, protocol.name,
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
