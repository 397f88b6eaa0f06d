#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace chmc {

using Token = int32_t;

/// Whether text that spells a special token, such as "<s>", becomes that token.
enum class SpecialTokens : uint8_t { kParsed, kPlainText };

/// The BPE tokenizer that a tokenizer.json describes. Cheap to copy, and safe to use from several threads.
class Tokenizer {
 public:
  /// Refuses a component that is not implemented, by name.
  explicit Tokenizer(const Json& description);

  /// The ids of the `tokenizers` library with add_special_tokens=False.
  std::vector<Token> encode(std::string_view text, SpecialTokens special = SpecialTokens::kParsed) const;
  /// The token that the post-processor puts before a text, if it does.
  std::optional<Token> bos() const;
  std::optional<Token> find(std::string_view token) const;
  /// One more than the highest id, added tokens included.
  Token size() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace chmc
