#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <optional>

#include "base/check.h"
#include "text/unicode.h"

namespace chmc {
namespace {

// As in Oniguruma, ^ and $ match at every line, and classes nest and intersect.
constexpr unsigned kExpressionOptions =
    PCRE2_UCP | PCRE2_MULTILINE | PCRE2_ALT_EXTENDED_CLASS | PCRE2_NEVER_BACKSLASH_C;

PCRE2_SPTR bytes_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data()); }

std::string error_text(int code) {
  std::array<char, 256> text{};
  pcre2_get_error_message(code, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

struct Match {
  size_t begin;
  size_t end;
};

std::optional<Match> search(const pcre2_code* code, std::string_view text, size_t from) {
  thread_local const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const int result = pcre2_match(code, bytes_of(text), text.size(), from, PCRE2_NO_UTF_CHECK, data.get(), nullptr);
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) refuse("the tokenizer's pattern cannot be run on this text: {}", error_text(result));
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data.get());
  return Match{.begin = bounds[0], .end = bounds[1]};
}

/// PCRE2's spelling of one of the constructs that Pattern::oniguruma picks out.
std::string translate(std::string_view construct) {
  // PCRE2's own \s also takes U+180E.
  if (construct == R"(\s)") return R"(\p{White_Space})";
  if (construct == R"(\S)") return R"(\P{White_Space})";
  if (construct.starts_with(R"(\u)") && construct.size() > 2) return fmt::format(R"(\x{{{}}})", construct.substr(2));
  if (construct.starts_with(R"(\p{)") || construct.starts_with(R"(\P{)")) {
    // A bare script name would also take the characters that the script shares with others.
    const bool is_category = construct.size() <= std::string_view(R"(\p{Lu})").size();
    return fmt::format("{}{}{}", construct.substr(0, 3), is_category ? "" : "sc:", construct.substr(3));
  }
  static const Pattern kSameInBoth(R"(\A\\(?:[rntfdDxAzZ]|[^a-zA-Z0-9]))");
  if (!kSameInBoth.occurs_in(construct)) refuse("tokenizer.json: {} in a pattern is not supported", construct);
  return std::string(construct);
}

}  // namespace

Pattern::Pattern(std::string_view expression) : Pattern(expression, kExpressionOptions) {}

Pattern::Pattern(std::string_view expression, unsigned options) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(bytes_of(expression), expression.size(), options | PCRE2_UTF, &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) refuse("tokenizer.json: the pattern {:?} is not supported: {}", expression, error_text(error));
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // Where this fails, pcre2_match interprets the pattern.
}

Pattern Pattern::literal(std::string_view text) { return {text, PCRE2_LITERAL}; }

Pattern Pattern::oniguruma(std::string_view expression) {
  // Escapes; a count followed by +, which is possessive only in PCRE2; and the m flag, which is PCRE2's s.
  static const Pattern kConstructs(R"(\\[pP]\{\w+\}|\\u[0-9a-fA-F]{4}|\\(?s:.)|\{[0-9,]+\}\+|\(\?[ix-]*m)");
  std::string translated;
  kConstructs.cover(expression, [&](std::string_view span, bool matched) {
    translated += matched ? translate(span) : std::string(span);
  });
  return Pattern(translated);
}

void Pattern::cover(std::string_view text, const SpanSink& sink) const {
  if (text.empty()) return;
  std::optional<size_t> last_end;
  for (size_t from = 0; const auto match = search(code_.get(), text, from);) {
    if (match->end == last_end) {  // An empty match right after another does not count.
      if (from == text.size()) break;
      from += first_character(text.substr(from)).size();
      continue;
    }
    const size_t done = last_end.value_or(0);
    if (done < match->begin) sink(text.substr(done, match->begin - done), false);
    sink(text.substr(match->begin, match->end - match->begin), true);
    last_end = from = match->end;
  }
  if (last_end != text.size()) sink(text.substr(last_end.value_or(0)), false);
}

bool Pattern::occurs_in(std::string_view text) const { return search(code_.get(), text, 0).has_value(); }

}  // namespace chmc
