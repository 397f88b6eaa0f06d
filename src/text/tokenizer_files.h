#pragma once
// What transformers gathers from the files that lie beside a tokenizer.json.

#include <map>
#include <string>

#include "base/json.h"
#include "text/side_files.h"

namespace chmc {

/// The JSON object in a side file; an empty one if there is no such file.
Json side_json(const SideFiles& files, const std::string& name);

/// The texts of the special tokens that have a role, by their keys, such as "eos_token".
std::map<std::string, std::string> named_tokens(const SideFiles& files);

/// tokenizer.json, with the added tokens that only the files beside it know of.
Json tokenizer_description(const SideFiles& files);

}  // namespace chmc
