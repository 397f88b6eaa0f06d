#pragma once

#include "chmc/quantize.h"
#include "shared/tool.h"

namespace chmc::tools {

/// One line of a result.
std::string fact(std::string_view label, std::string_view value);

/// Each adds its keys and lines to the outcome.
void add_sizes(Outcome& outcome, const Sizes& sizes);
void add_evaluation(Outcome& outcome, const Evaluation& evaluation);

/// Notes a miss unless the value is within the limit, if there is one. NaN is within none.
void hold_to_limit(Outcome& outcome, std::string_view what, double value, std::optional<double> limit);

/// A row for each layer.
std::string layer_table(const std::vector<Layer>& layers);
/// The tables and the layers.
std::vector<Layer> all_layers(const Sizes& sizes);

}  // namespace chmc::tools
