#pragma once

#include <string>
#include <vector>

namespace chmc {

struct TextFiles {
  std::vector<std::string> paths;
  std::vector<std::string> media;  ///< Pictures and the like in a folder, which are left out.
};

/// The path itself, or the texts under a folder in the order of their names' bytes, without hidden files and those
/// that describe a data set. Refuses a path that names nothing, and a folder without texts.
TextFiles text_files(const std::string& path);

}  // namespace chmc
