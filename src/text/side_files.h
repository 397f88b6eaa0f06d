#pragma once

#include <map>
#include <string>

namespace chmc {

/// The files that go with a model (tokenizer.json, chat templates, generation_config.json, ...):
/// their contents, by their path within the model's folder.
using SideFiles = std::map<std::string, std::string>;

}  // namespace chmc
