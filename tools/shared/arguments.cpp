#include "shared/arguments.h"

#include "base/check.h"
#include "base/typed.h"

namespace chmc::tools {

std::vector<std::string> checked_arguments(std::span<char* const> words,
                                           const std::function<OptionKind(const std::string&)>& kind_of) {
  std::vector<std::string> checked;
  std::string awaiting;  // the option whose value comes next
  bool options_ended = false;
  for (std::string word : words) {
    if (word.starts_with('-') && word.ends_with('\r')) word.pop_back();  // from a script with Windows's line ends
    checked.push_back(word);
    if (options_ended) continue;
    const std::string name = word.substr(0, word.find('='));
    const OptionKind kind = word.starts_with('-') ? kind_of(name) : OptionKind::kUnknown;
    if (!awaiting.empty()) {
      if (kind != OptionKind::kUnknown) refuse("{} has no value: {} is an option", awaiting, name);
      awaiting.clear();
    } else if (opens_with_long_dash(word)) {
      refuse("{:?} opens with a typographic dash; type an option with plain hyphens", word);
    } else if (kind == OptionKind::kUnknown) {
      options_ended = word == "--";
      if (word.starts_with('-') && name.size() > 2 && kind_of("-" + name) != OptionKind::kUnknown) {
        refuse("{} takes two hyphens: -{}", name, name);
      }
    } else if (word == name + "=") {
      refuse("{} has an empty value; is a shell variable unset?", name);
    } else if (kind == OptionKind::kTakesValue && word == name) {
      awaiting = name;
    } else if (kind == OptionKind::kTakesValue && !name.starts_with("--")) {
      checked.back() = name;
      checked.push_back(word.substr(name.size() + 1));
    }
  }
  if (!awaiting.empty()) refuse("{} has no value", awaiting);
  return checked;
}

}  // namespace chmc::tools
