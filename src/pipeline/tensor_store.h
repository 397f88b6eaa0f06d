#pragma once

#include <string>
#include <utility>

#include "base/files.h"
#include "format/format.h"

namespace chmc {

/// The tensors that a run has changed, one file each, over the model that they came from.
class TensorStore {
 public:
  TensorStore(fs::path folder, const Model& source) : folder_(std::move(folder)), source_(source) {}

  void put(const TensorSpec& spec, const Encoded& encoded) const;
  /// Dense from the source, unless it has been put.
  Encoded get(const TensorSpec& spec) const;

  /// Copies what worker `from` has put into every other worker's store.
  void share(const TensorSpec& spec, int from) const;

  /// Both read through this object.
  StoredModel stored(const Json& record) const;
  Model decoded() const;

 private:
  fs::path folder_;
  const Model& source_;
};

}  // namespace chmc
