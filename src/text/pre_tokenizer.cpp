#include "text/pre_tokenizer.h"

#include <array>
#include <cstdint>
#include <string>
#include <utility>

#include "base/check.h"
#include "text/description.h"
#include "text/unicode.h"

namespace chmc {
namespace {

using Step = std::function<void(Piece, const PieceSink&)>;

/// What a split does with the delimiters that it finds.
enum class Behaviour : uint8_t { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

Behaviour read_behaviour(const std::string& name) {
  if (name == "Removed") return Behaviour::kRemoved;
  if (name == "Isolated") return Behaviour::kIsolated;
  if (name == "MergedWithPrevious") return Behaviour::kMergedWithPrevious;
  if (name == "MergedWithNext") return Behaviour::kMergedWithNext;
  if (name == "Contiguous") return Behaviour::kContiguous;
  refuse("tokenizer.json: the Split behavior {:?} is not supported", name);
}

/// Whether two neighbouring spans stay in one piece.
bool stay_together(Behaviour behaviour, bool left_is_delimiter, bool right_is_delimiter) {
  if (behaviour == Behaviour::kMergedWithPrevious) return !left_is_delimiter && right_is_delimiter;
  if (behaviour == Behaviour::kMergedWithNext) return left_is_delimiter && !right_is_delimiter;
  return behaviour == Behaviour::kContiguous && left_is_delimiter == right_is_delimiter;
}

struct Split {
  Pattern pattern;
  Behaviour behaviour = Behaviour::kIsolated;
  bool invert = false;

  void operator()(Piece piece, const PieceSink& sink) const {
    std::string_view pending = piece.text.substr(0, 0);
    bool after_delimiter = false;
    const auto flush = [&] {
      if (!after_delimiter || behaviour != Behaviour::kRemoved) sink(piece.narrowed_to(pending));
    };
    pattern.cover(piece.text, [&](std::string_view span, bool matched) {
      const bool is_delimiter = matched != invert;
      if (stay_together(behaviour, after_delimiter, is_delimiter)) {
        pending = {pending.data(), pending.size() + span.size()};
      } else {
        flush();
        pending = span;
      }
      after_delimiter = is_delimiter;
    });
    flush();
  }
};

void add_prefix_space(Piece piece, const PieceSink& sink) {
  const std::string spaced = (piece.text.starts_with(' ') ? "" : " ") + std::string(piece.text);
  sink({.text = spaced, .opens_text = piece.opens_text});
}

/// The printable character that stands for each byte in a byte-level vocabulary.
std::array<std::string, 256> byte_alphabet() {
  std::array<std::string, 256> alphabet;
  char32_t next_stand_in = 0x100;
  for (char32_t byte = 0; byte < alphabet.size(); ++byte) {
    const bool printable = (byte >= '!' && byte <= '~') || (byte >= 0xA1 && byte != 0xAD);
    alphabet[byte] = to_utf8(printable ? byte : next_stand_in++);
  }
  return alphabet;
}

void spell_bytes(Piece piece, const PieceSink& sink) {
  static const auto kAlphabet = byte_alphabet();
  std::string spelt;
  for (const char byte : piece.text) spelt += kAlphabet[static_cast<uint8_t>(byte)];
  sink({.text = spelt, .opens_text = piece.opens_text});
}

void add_byte_level(const Json& component, std::vector<Step>& steps) {
  if (component.at("add_prefix_space").get<bool>()) steps.emplace_back(add_prefix_space);
  if (setting(component, "use_regex", true)) {
    steps.emplace_back(
        Split{Pattern::oniguruma(R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)")});
  }
  steps.emplace_back(spell_bytes);
}

void add_metaspace(const Json& component, std::vector<Step>& steps) {
  const std::string& marker = text_setting(component, "replacement", 4);
  if (marker.empty() || first_character(marker) != marker) {
    refuse("tokenizer.json: the Metaspace replacement {:?} is not one character", marker);
  }
  const auto scheme = setting<std::string>(component, "prepend_scheme",
                                           setting(component, "add_prefix_space", true) ? "always" : "never");
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    refuse("tokenizer.json: the Metaspace prepend_scheme {:?} is not supported", scheme);
  }
  steps.emplace_back([marker, scheme](Piece piece, const PieceSink& sink) {
    const bool wanted = scheme == "always" || (scheme == "first" && piece.opens_text);
    const bool present = piece.text.starts_with(' ') || piece.text.starts_with(marker);
    std::string marked = wanted && !present ? marker : "";
    for (const char& byte : piece.text) marked += byte == ' ' ? marker : std::string_view(&byte, 1);
    sink({.text = marked, .opens_text = piece.opens_text});
  });
  if (setting(component, "split", true))
    steps.emplace_back(Split{Pattern::literal(marker), Behaviour::kMergedWithNext});
}

}  // namespace

PreTokenizer::PreTokenizer(const Json& description) {
  bool byte_level = false;
  for (const Json* component : components(description, "pre_tokenizer", "pretokenizers")) {
    const auto type = component->at("type").get<std::string>();
    if (type == "ByteLevel") {
      if (std::exchange(byte_level, true)) refuse("tokenizer.json: a second ByteLevel pre-tokenizer is not supported");
      add_byte_level(*component, steps_);
    } else if (type == "Metaspace") {
      add_metaspace(*component, steps_);
    } else if (type == "Split") {
      steps_.emplace_back(Split{pattern_setting(*component),
                                read_behaviour(component->at("behavior").get<std::string>()),
                                setting(*component, "invert", false)});
    } else if (type == "Digits") {
      steps_.emplace_back(Split{Pattern(component->at("individual_digits").get<bool>() ? R"(\p{N})" : R"(\p{N}+)")});
    } else {
      refuse("tokenizer.json: the pre-tokenizer {:?} is not supported", type);
    }
  }
}

void PreTokenizer::run_from(size_t step, Piece piece, const PieceSink& sink) const {
  if (piece.text.empty()) return;
  if (step == steps_.size()) {
    sink(piece);
  } else {
    const auto rest = [&](Piece part) { run_from(step + 1, part, sink); };
    steps_[step](piece, std::cref(rest));
  }
}

}  // namespace chmc
