#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace chmc {

/// A compiled PCRE2 expression over valid UTF-8. Cheap to copy, and safe to use from several threads.
class Pattern {
 public:
  explicit Pattern(std::string_view expression);
  static Pattern literal(std::string_view text);
  /// An expression for Oniguruma, the engine of the `tokenizers` library. Refuses what would change its meaning.
  static Pattern oniguruma(std::string_view expression);

  using SpanSink = std::function<void(std::string_view span, bool matched)>;
  /// Covers `text`, in order, with matches (which may be empty) and the gaps between them (which are not).
  void cover(std::string_view text, const SpanSink& sink) const;
  bool occurs_in(std::string_view text) const;

 private:
  Pattern(std::string_view expression, unsigned options);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace chmc
