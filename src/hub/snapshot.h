#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "hub/client.h"

namespace chmc {

/// One commit of a model's repository, and its folder in the standard cache.
class Snapshot {
 public:
  /// Asks the hub what `revision` stands for. Where it can't be asked, the snapshot is what the cache holds.
  Snapshot(std::string repository, std::string revision);

  const std::filesystem::path& folder() const { return folder_; }
  /// The paths of its files, none of which leaves the folder.
  const std::set<std::string>& files() const { return files_; }
  /// Brings a file into the folder, unless it is there.
  void fetch(const std::string& file);
  /// Refuses a snapshot that has no `what`. The `advice` is given if the hub itself lacks it.
  [[noreturn]] void refuse_for_lack_of(const std::string& what, const std::string& advice) const;
  /// Points the revision's name at this commit, for use without the hub.
  void remember() const;

 private:
  void list_from_hub();
  bool list_from_cache(const std::string& reason);
  std::string cached_commit() const;
  [[noreturn]] void explain(const HubRefusal& refusal) const;

  HubClient client_;
  std::string repository_;
  std::string revision_;
  std::filesystem::path storage_;  // CACHE/models--ORG--NAME
  std::filesystem::path folder_;   // storage_/snapshots/COMMIT
  std::set<std::string> files_;
  std::string why_from_cache_;  // empty if the hub answered
};

}  // namespace chmc
