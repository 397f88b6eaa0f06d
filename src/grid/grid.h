#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <string>

#include "base/tensor.h"
#include "grid/encoded.h"

namespace chmc {

/// A matrix about to be rounded. A small error e at (r, j) costs about row_weights[r] * column_weights[j] * e^2 / 2.
/// All tensors are fp32, in the matrix's own order, on the device that the sweep runs on.
struct RoundingTask {
  Tensor weights;         // [rows, columns]
  Tensor row_weights;     // [rows], positive
  Tensor column_weights;  // [columns], positive: the pivots
};

/// A tile of a matrix: some rows of some columns, with the errors of all earlier tiles already fed in.
/// The grid rounds column j of the tile from target[j] + sum over k < j of feedback[k][j] * (target[k] - values[k]).
struct Tile {
  Tensor target;    // [width, height] fp32, contiguous: one matrix column in each row
  Tensor feedback;  // [width, width] fp32, contiguous, unit upper triangular
  Tensor pivots;    // [width] fp32
  Tensor columns;   // [width] int64: the matrix columns
  Tensor rows;      // [height] int64: the matrix rows
};

/// The rounding of one matrix. It is given each weight once; a panel's tiles come one after another.
class Rounder {
 public:
  virtual ~Rounder() = default;
  /// The values that will be stored, in the layout and on the device of tile.target.
  virtual Tensor round(const Tile& tile) = 0;
  /// Packs the matrix, once every tile is rounded.
  virtual Encoded finish() = 0;
};

/// How a grid needs a matrix cut into tiles.
struct Tiling {
  int64_t width = 32;          // columns in a panel; the last may have fewer
  int64_t group = 0;           // a panel lies within one aligned run of this many columns; 0 for any columns
  int64_t row_multiple = 16;   // tiles start at multiples of this many rows
  bool rows_in_order = false;  // a tile's rows are consecutive, and a panel's tiles go from top to bottom
};

/// A set of values that a matrix can be stored as.
class Grid {
 public:
  virtual ~Grid() = default;
  /// As users write it, and the codec of what it encodes.
  virtual std::string name() const = 0;
  virtual bool fits(int64_t /*rows*/, int64_t /*columns*/) const { return true; }
  /// The magnitude beyond which weights would overflow the grid's scales.
  virtual double largest_weight() const { return std::numeric_limits<double>::infinity(); }
  /// The exact stored size; nothing for a grid whose size depends on the weights.
  virtual std::optional<int64_t> bytes(int64_t rows, int64_t columns) const = 0;
  /// Whether neighbouring columns share a step, so that it pays to scale them to suit each other.
  virtual bool shares_steps_along_rows() const { return false; }
  virtual Tiling tiling() const = 0;
  virtual std::unique_ptr<Rounder> start(const RoundingTask& task) const = 0;
  /// [rows, columns] fp32 on the CPU. Refuses parts that do not fit the shape.
  virtual Tensor decode(const Encoded& encoded) const = 0;
};

using GridPtr = std::shared_ptr<const Grid>;

/// How hard a grid with scales searches for them.
struct ScaleSearch {
  int candidates = 16;  // tried for each group: a multiple of 8 up to 128, or 1 for the scale of the group's range
  bool signed_scales = true;  // where the format allows either sign
};

/// The grid that users or stored files call `name`, in any case; null if there is none. `float_type` is that of the
/// model, which the scales of the int grids have.
GridPtr known_grid(const std::string& name, at::ScalarType float_type = at::kFloat, const ScaleSearch& search = {});
/// Refuses an unknown one, with the nearest match.
GridPtr find_grid(const std::string& name, at::ScalarType float_type = at::kFloat, const ScaleSearch& search = {});

}  // namespace chmc
