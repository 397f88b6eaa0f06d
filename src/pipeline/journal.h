#pragma once

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "calibration/streams.h"
#include "pipeline/matrix_rounder.h"

namespace chmc {

/// A run's finished blocks, for another run to take up. Block -1 stands for the embedding and the head.
///
/// Each block's record has the seals of its tensors and of the record before it. So a damaged block is rounded again,
/// and the later ones are kept only if it comes out as it was.
class Journal {
 public:
  Journal(fs::path folder, const Architecture& architecture, MatrixRounder& rounder);

  /// Blocks come in order, and each is either adopted or recorded. False unless every worker has it intact.
  bool adopt(int64_t block);
  void record(int64_t block);

  /// Saves the streams after the last block: always at first, and then as often as costs a twentieth of the time.
  void offer_bookmark(const Streams& streams);
  /// False unless there is an intact one from among the blocks so far.
  bool restore_bookmark(Streams& streams) const;

 private:
  fs::path record_of(int64_t block) const;

  fs::path folder_;
  MatrixRounder& rounder_;
  std::map<int64_t, std::vector<TensorSpec>> tensors_;  // by block
  std::vector<std::string> seals_{""};                  // of the records so far
  std::chrono::steady_clock::time_point bookmark_due_;
};

}  // namespace chmc
