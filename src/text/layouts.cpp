#include "text/layouts.h"

#include <algorithm>
#include <array>

namespace chmc {
namespace {

constexpr auto kBodyKeys = std::to_array<std::string_view>(
    {"text", "messages", "conversations", "conversation", "chat", "dialog", "dialogue", "turns"});
constexpr auto kPromptKeys =
    std::to_array<std::string_view>({"instruction", "prompt", "question", "query", "problem", "input", "inputs"});
constexpr auto kContextKeys = std::to_array<std::string_view>({"input", "context"});
constexpr auto kAnswerKeys = std::to_array<std::string_view>(
    {"output", "completion", "response", "chosen", "solution", "answer", "target", "targets", "outputs"});
constexpr auto kWrapperKeys = std::to_array<std::string_view>(
    {"data", "train", "rows", "records", "examples", "samples", "instances", "texts", "documents"});

bool can_be_a_turn(const Json& value) {
  return is_absent(value) || value.is_string() || is_message(value) || is_chat(value);
}

/// The first of the keys that holds a turn, or else the first that is there for one.
std::string_view turn_key(const Json& record, Keys keys) {
  std::string_view vacant;
  for (const std::string_view& key : keys) {
    if (!record.contains(key) || !can_be_a_turn(record.at(key))) continue;
    if (!filled_key(record, {&key, 1}).empty()) return key;
    if (vacant.empty()) vacant = key;
  }
  return vacant;
}

}  // namespace

std::optional<RecordLayout> layout_of(const Json& record) {
  const std::string_view answer = turn_key(record, kAnswerKeys);
  const std::string_view prompt = turn_key(record, kPromptKeys);
  const bool is_pair = !prompt.empty() && !answer.empty();
  for (const std::string_view& key : kBodyKeys) {
    if (filled_key(record, {&key, 1}).empty()) continue;
    // Beside a question and its answer, the rarer names often hold a count or a flag.
    const bool is_certain = key == "text" || key == "messages" || is_chat(record.at(key));
    if (is_certain || !is_pair) return RecordLayout{.body = key, .answer = answer};
  }
  if (is_pair && !(filled_key(record, {&prompt, 1}).empty() && filled_key(record, {&answer, 1}).empty())) {
    const std::string_view context = turn_key(record, Keys(kContextKeys).subspan(prompt == "input" ? 1 : 0));
    return RecordLayout{.prompt = prompt, .context = context, .answer = answer};
  }
  if (answer == "chosen") return RecordLayout{.body = answer};  // Preference data often keeps the prompt within it.
  if (record.contains("text") && record.at("text").is_string()) return RecordLayout{.body = "text"};
  const bool is_vacant = is_pair || std::ranges::any_of(kBodyKeys, [&](auto key) { return record.contains(key); });
  return is_vacant ? std::optional(RecordLayout{}) : std::nullopt;
}

bool is_layout_key(std::string_view key) {
  const std::array<Keys, 6> lists{kBodyKeys, kPromptKeys, kContextKeys, kAnswerKeys, kReasoningKeys, preamble_keys()};
  return std::ranges::any_of(lists, [&](Keys keys) { return std::ranges::count(keys, key) > 0; });
}

bool is_wrapper_key(std::string_view key) { return std::ranges::count(kWrapperKeys, key) > 0; }

}  // namespace chmc
