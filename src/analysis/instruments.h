#pragma once

#include <optional>
#include <span>
#include <string>

#include "analysis/geometry.h"
#include "analysis/subject.h"
#include "report/page.h"

namespace chmc {

// Below, `pre` is of the original model, and `post` of the compressed one or undefined.

/// One block matrix.
struct LayerView {
  Tensor pre;      // [outputs, inputs]
  Tensor post;     // with folded scales taken out
  Tensor inputs;   // [tokens, inputs] in the original model; undefined if no instrument reads text
  Tensor outputs;  // [tokens, outputs] likewise, without the bias
};

/// The residual stream after one block.
struct BlockView {
  Tensor pre;  // [sequences, length, hidden]
  Tensor post;
  Tensor sample;  // rising indices of some of the tokens, the same at every block
  std::optional<Components> known_components;

  /// Of `pre`; computed once for all instruments.
  const Components& components() {
    if (!known_components) known_components.emplace(pre.flatten(0, 1));
    return *known_components;
  }
};

/// Has one of the three ways to measure. The first two make a row of "layers" or of "blocks" in its result.
struct Instrument {
  const char* name;
  bool needs_compressed = false;
  bool reads_text = true;
  Json (*of_layer)(const LayerView&) = nullptr;
  Json (*of_block)(BlockView&) = nullptr;
  Json (*of_subject)(const Subject&) = nullptr;
  Json (*summarise)(const Json& rows) = nullptr;  // more keys for its result; optional
  std::string (*show)(Page&, const Json& result) = nullptr;
};

/// In the order of the page.
std::span<const Instrument> all_instruments();

}  // namespace chmc
