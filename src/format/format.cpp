#include "format/format.h"

#include "base/check.h"
#include "base/suggest.h"

namespace chmc {

FormatKind format_kind(const std::filesystem::path& output) {
  const std::string extension = lower_case(output.extension().string());
  if (extension == ".gguf") return FormatKind::kGguf;
  return extension == ".chmc" ? FormatKind::kChmc : FormatKind::kFolder;
}

std::unique_ptr<Format> make_format(FormatKind kind, const FormatOptions& options) {
  if (options.tensor_parallel != 1 && kind != FormatKind::kFolder) refuse("--tensor-parallel is for folders only");
  if (options.split_bytes != 0 && kind == FormatKind::kChmc) refuse("a .chmc file cannot be split");
  if (kind == FormatKind::kChmc) return chmc_format();
  return kind == FormatKind::kGguf ? gguf_format(options) : folder_format(options);
}

}  // namespace chmc
