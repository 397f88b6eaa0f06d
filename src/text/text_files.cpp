#include "text/text_files.h"

#include <algorithm>
#include <array>
#include <set>
#include <string_view>
#include <system_error>

#include "base/check.h"
#include "base/files.h"
#include "base/suggest.h"
#include "text/text_limits.h"

namespace chmc {
namespace {

constexpr auto kCardStems =
    std::to_array<std::string_view>({"readme", "license", "licence", "copying", "citation", "dataset_card"});
constexpr auto kCardExtensions = std::to_array<std::string_view>({"", ".md", ".txt", ".rst", ".cff", ".bib"});
constexpr auto kBookkeeping =
    std::to_array<std::string_view>({"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json",
                                     "__macosx", "__pycache__", "thumbs.db", "desktop.ini"});
constexpr auto kMediaExtensions = std::to_array<std::string_view>(
    {".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg", ".ico", ".pdf", ".wav", ".mp3", ".flac", ".mp4"});

bool is_beside_the_data(const fs::path& entry) {
  const fs::path name = lower_case(entry.filename().string());
  const bool is_card = std::ranges::count(kCardStems, name.stem().string()) > 0 &&
                       std::ranges::count(kCardExtensions, name.extension().string()) > 0;
  return is_card || name.string().starts_with('.') || std::ranges::count(kBookkeeping, name.string()) > 0;
}

class FolderWalk {
 public:
  void enter(const fs::path& folder) {
    if (!seen_.insert(fs::canonical(folder)).second) return;  // A link can lead back up.
    std::vector<std::string> entries;
    for (const fs::path& entry : fs::directory_iterator(folder)) {
      if (++entries_ > kMaxFolderEntries) {
        refuse("{} takes the text past the limit of {} files; give a part of it", folder.string(), kMaxFolderEntries);
      }
      if (!is_beside_the_data(entry)) entries.push_back(entry.string());
    }
    std::ranges::sort(entries);
    for (const std::string& entry : entries) {
      if (fs::is_directory(entry)) {
        enter(entry);
      } else if (std::ranges::count(kMediaExtensions, lower_case(fs::path(entry).extension().string())) > 0) {
        files_.media.push_back(entry);
      } else if (!fs::is_other(entry)) {
        files_.paths.push_back(entry);
      }
    }
  }

  const TextFiles& files() const { return files_; }

 private:
  TextFiles files_;
  std::set<fs::path> seen_;
  size_t entries_ = 0;
};

/// The OWNER/NAME that a path may be meant as, alone or in an address; empty if it looks like a file's.
std::string data_set_id(std::string_view path) {
  constexpr std::string_view kSection = "/datasets/";
  const size_t section = path.find(kSection);
  const bool is_address = path.find("://") != std::string_view::npos && section != std::string_view::npos;
  if (is_address) path.remove_prefix(section + kSection.size());
  const size_t slash = path.find('/');
  if (is_address) return std::string(path.substr(0, path.find_first_of("/?#@", slash + 1)));
  if (slash == std::string_view::npos) return path.find('.') == std::string_view::npos ? "OWNER/NAME" : "";
  constexpr auto kFileEndings =
      std::to_array<std::string_view>({".txt", ".raw", ".md", ".json", ".jsonl", ".ndjson", ".parquet"});
  const bool is_local = slash == 0 || path.starts_with('~') || fs::exists(path.substr(0, slash)) ||
                        std::ranges::count(kFileEndings, fs::path(path).extension().string()) > 0;
  return is_local || std::ranges::count(path, '/') > 1 ? "" : std::string(path.substr(0, path.find_first_of(":@")));
}

[[noreturn]] void refuse_missing_text(const std::string& path) {
  const std::string id = data_set_id(path);
  if (id.empty()) refuse("cannot read {}: No such file or directory", path);
  refuse(
      "cannot read {}: No such file or directory; if it is a data set, fetch it with "
      "`hf download {} --repo-type dataset --local-dir data`, and give that folder or a file in it",
      path, id);
}

}  // namespace

TextFiles text_files(const std::string& path) {
  if (path == "-") return {.paths = {path}};
  try {
    if (!fs::exists(path)) refuse_missing_text(path);
    if (!fs::is_directory(path)) return {.paths = {path}};
    FolderWalk walk;
    walk.enter(path);
    if (walk.files().paths.empty()) refuse("{} holds no texts; hidden files, cards and media are left out", path);
    return walk.files();
  } catch (const fs::filesystem_error& error) {
    refuse("cannot read {}: {}", error.path1().empty() ? path : error.path1().string(), error.code().message());
  }
}

}  // namespace chmc
