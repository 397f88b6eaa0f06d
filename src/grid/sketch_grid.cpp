#include "grid/sketch_grid.h"

#include <utility>

#include "grid/bit_packing.h"
#include "grid/group_rounding.h"
#include "grid/rotation.h"

namespace chmc {
namespace {

int64_t projections(int64_t columns) { return ceil_divide(columns, 4); }

Tensor directions(int64_t columns) { return seeded_rotation(columns, /*seed=*/0).narrow(1, 0, projections(columns)); }

class SketchRounder : public Rounder {
 public:
  explicit SketchRounder(Tensor weights) : weights_(std::move(weights)) {}

  Tensor round(const Tile& tile) override { return tile.target; }

  Encoded finish() override {
    const Tensor projected = weights_.mm(directions(weights_.size(1)));
    return {.codec = kSketchCodec,
            .shape = weights_.sizes().vec(),
            .parts = {{"packed", pack_bits((projected > 0).to(at::kByte), 1)},
                      {"scale", projected.abs().mean(1, /*keepdim=*/true).to(at::kHalf)}}};
  }

 private:
  Tensor weights_;
};

class SketchGrid : public Grid {
 public:
  std::string name() const override { return kSketchCodec; }
  double largest_weight() const override { return kLargestHalf; }
  Tiling tiling() const override { return {}; }

  std::optional<int64_t> bytes(int64_t rows, int64_t columns) const override {
    return rows * ((4 * ceil_divide(projections(columns), 32)) + 2);
  }

  std::unique_ptr<Rounder> start(const RoundingTask& task) const override {
    return std::make_unique<SketchRounder>(task.weights.cpu());
  }

  Tensor decode(const Encoded& encoded) const override {
    const int64_t rows = encoded.shape[0];
    const int64_t columns = encoded.shape[1];
    const Tensor signs =
        (unpack_bits(part_of(encoded, "packed", {rows, -1}), 1, projections(columns)).to(at::kFloat) * 2) - 1;
    return (signs * part_of(encoded, "scale", {rows, 1}).to(at::kFloat)).mm(directions(columns).t());
  }
};

}  // namespace

GridPtr sketch_grid() { return std::make_shared<SketchGrid>(); }

}  // namespace chmc
