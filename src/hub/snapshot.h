#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "hub/client.h"

namespace chmc {

/// One commit of a model's repository, and its folder in the standard cache.
class Snapshot {
 public:
  Snapshot(HubClient& client, std::string repository, std::string revision);

  /// The folder that the revision stood for when it was last fetched.
  std::optional<std::filesystem::path> cached_folder() const;
  /// Throws what the user should know of `error`. `missing` is the file that the cached folder lacks, if there is one.
  [[noreturn]] void give_up(const HubError& error, const std::optional<std::string>& missing) const;

  /// Asks the hub which commit the revision stands for, and for its files. All that follows needs this first.
  void list();
  const std::filesystem::path& folder() const { return folder_; }
  /// The paths of its files, none of which leaves the folder.
  const std::set<std::string>& files() const { return files_; }
  /// Brings a file into the folder, unless it is there.
  void fetch(const std::string& file);
  [[noreturn]] void refuse_for_lack_of(const std::string& what, const std::string& advice) const;
  /// Points the revision's name at this commit, for use without the hub.
  void remember() const;

 private:
  std::string cached_commit() const;

  HubClient* client_;
  std::string repository_;
  std::string revision_;
  std::filesystem::path storage_;  // CACHE/models--ORG--NAME
  std::filesystem::path folder_;   // storage_/snapshots/COMMIT
  std::set<std::string> files_;
};

}  // namespace chmc
