#pragma once

#include <string>

// A name promises a kind of file. Each of these refuses one whose promise the output would not keep.

namespace chmc {

/// x.gguf, x.chmc, or a folder's name.
void check_model_name(const std::string& output);
/// A name may end like a file's if the folder exists, or with a last slash.
void check_folder_name(const std::string& output);
void check_page_name(const std::string& output);

}  // namespace chmc
