#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/files.h"

namespace chmc {

/// The renames that put a staged output in an old one's place. Nothing is deleted until all have succeeded.
class Replacement {
 public:
  /// The old files wait in `shelter`, a folder on the same disk.
  explicit Replacement(fs::path shelter) : shelter_(std::move(shelter)) {}

  /// In both, the first of the `old` files is the one that gets opened. It goes first, and its successor comes last,
  /// so that a mixture never loads.
  void plan_files(const std::vector<fs::path>& old, const std::vector<fs::path>& staged, const fs::path& folder);
  /// Leaves the user's other files in `folder`.
  void plan_folder(const std::vector<fs::path>& old, const fs::path& staged, const fs::path& folder);

  /// Renames, and has the folders on disk before it deletes the old files. A failure undoes the renames.
  void carry_out() const;

 private:
  struct Move {
    fs::path from;
    fs::path to;
  };

  void retire(const fs::path& file);
  void set_aside(const fs::path& file);
  /// Returns the path of the new card.
  fs::path make_room_for_card(const fs::path& folder);
  void undo(size_t count) const;

  fs::path shelter_;
  std::vector<Move> moves_;
  std::vector<std::string> notes_;  // for the user, once they are true
};

}  // namespace chmc
