#include "grid/grid.h"

#include <regex>

#include "base/check.h"
#include "base/suggest.h"
#include "grid/column_grid.h"
#include "grid/entropy_grid.h"
#include "grid/ggml_grid.h"
#include "grid/int_grid.h"
#include "grid/sketch_grid.h"

namespace chmc {
namespace {

/// The grids whose names hold their bits and group; null for any other name.
GridPtr sized_grid(const std::string& name, at::ScalarType float_type, const ScaleSearch& search) {
  static const std::regex pattern("(int|ragged|column|lloyd)([0-9]{1,2})-(?:row|g([1-9][0-9]{0,5}))(-zp)?");
  std::smatch match;
  if (name.size() > 32 || !std::regex_match(name, match, pattern)) return nullptr;
  const int bits = std::stoi(match[2]);
  const int64_t group = match[3].matched ? std::stoll(match[3]) : 0;
  if (bits < 2 || bits > 8) refuse("grid {}: the bits must be from 2 to 8", name);
  if (match[1] == "int") return (match[4].matched ? zero_point_grid : int_grid)(bits, group, float_type, search);
  if (group == 0 || match[4].matched) return nullptr;
  if (match[1] == "ragged") return ragged_grid(bits, group, search);
  return match[1] == "column" ? column_grid(bits, group) : lloyd_grid(bits, group);
}

}  // namespace

GridPtr known_grid(const std::string& name, at::ScalarType float_type, const ScaleSearch& search) {
  const std::string wanted = lower_case(name);
  for (const std::string& known : ggml_grid_names()) {
    if (lower_case(known) == wanted) return ggml_grid(known, search);
  }
  // The stream holds its own steps, and the plan sets them when it encodes.
  if (wanted == kEntropyCodec) return entropy_grid(/*loss_per_weight=*/1, /*rank=*/0);
  if (wanted == kSketchCodec) return sketch_grid();
  return sized_grid(wanted, float_type, search);
}

GridPtr find_grid(const std::string& name, at::ScalarType float_type, const ScaleSearch& search) {
  if (GridPtr grid = known_grid(name, float_type, search)) return grid;
  std::vector<std::string> known = ggml_grid_names();
  known.insert(known.end(), {"int4-g64", "int4-g128", "int8-row", "ragged4-g128", "column4-g128", "lloyd4-g128",
                             kSketchCodec, kEntropyCodec});
  refuse_unknown("grid", name, known);
}

}  // namespace chmc
