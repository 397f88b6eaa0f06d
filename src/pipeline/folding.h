#pragma once
// A layer's columns can be multiplied by any scales, for free, if whatever feeds it divides them out.

#include <optional>

#include "model/sublayer.h"

namespace chmc {

struct FoldedNorm {
  Tensor scales;  // [hidden]: what the stored weight really divides out, after its own rounding
  Tensor weight;  // in its stored type
  Tensor bias;    // likewise, if there is one
};

/// The norm whose output is divided by about `scales`.
FoldedNorm fold_into_norm(const Model& model, const ModuleSpec& norm, const Tensor& scales);

/// Scales on the columns of an output layer, divided out of the rows that make its input: the values of attention,
/// or the linear half of a gated MLP. Those are the last rows of the branch's last input layer.
struct BranchFold {
  Tensor column_scales;  // for the output layer
  Tensor row_scales;     // for all rows of that input layer
};

/// The balancing scales for one output layer, given its pivots. Heads that share a value head share them.
BranchFold fold_into_branch(const Model& model, const Sublayer& sublayer, size_t branch, const Tensor& pivots);

/// The index of that input layer; nothing where the activation does not commute with scaling.
std::optional<size_t> branch_feeder(const Sublayer& sublayer, size_t branch);

}  // namespace chmc
