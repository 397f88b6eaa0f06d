#pragma once

#include <map>
#include <string>
#include <utility>

#include "base/files.h"
#include "format/format.h"

namespace chmc {

/// The tensors that a run has changed, one sealed file each, over the model that they came from. A file counts only if
/// this object has put or adopted it.
class TensorStore {
 public:
  TensorStore(fs::path folder, const Model& source) : folder_(std::move(folder)), source_(source) {}

  void put(const TensorSpec& spec, const Encoded& encoded);
  void forget(const TensorSpec& spec) { held_.erase(spec.name); }
  bool has(const TensorSpec& spec) const { return held_.contains(spec.name); }
  /// Dense from the source, unless it has been put.
  Encoded get(const TensorSpec& spec) const;

  /// Of one that has been put.
  const std::string& seal(const TensorSpec& spec) const { return held_.at(spec.name).seal; }
  /// Takes up the file of an earlier run, if it is intact and has that seal.
  bool adopt(const TensorSpec& spec, const std::string& seal);

  /// Copies what worker `from` has put into every other worker's store.
  void share(const TensorSpec& spec, int from);

  /// Both read through this object.
  StoredModel stored(const Json& record) const;
  Model decoded() const;

 private:
  struct Held {
    std::string codec;
    std::string seal;
  };

  fs::path folder_;
  const Model& source_;
  std::map<std::string, Held> held_;  // by name
};

}  // namespace chmc
