#pragma once

#include <string>
#include <string_view>

#include "text/side_files.h"

namespace chmc {

struct RecordOptions {
  std::string_view origin;  ///< Names the file in messages.
  std::string_view field;   ///< If empty, "text" or else "messages".
  const SideFiles* model_files;
};

// The texts of a file's records, joined by a blank line.
std::string join_json_records(std::string_view text, const RecordOptions& options);
std::string join_parquet_records(std::string_view bytes, const RecordOptions& options);

}  // namespace chmc
