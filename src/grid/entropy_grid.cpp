#include "grid/entropy_grid.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/check.h"
#include "grid/entropy_low_rank.h"
#include "grid/entropy_rounder.h"
#include "grid/entropy_scales.h"
#include "grid/entropy_stream.h"

namespace chmc {
namespace {

constexpr const char* kStreamPart = "stream";

class EntropyRounder final : public Rounder {
 public:
  EntropyRounder(const Tensor& matrix, const entropy::Profile& noise, int64_t rank)
      : low_rank_(rank > 0 ? std::optional(entropy::code_low_rank(matrix, noise, rank)) : std::nullopt),
        rest_(low_rank_
                  ? entropy::PlaneRounder(low_rank_->scales, matrix.addmm(low_rank_->left, low_rank_->right.t(), 1, -1))
                  : entropy::PlaneRounder(
                        entropy::choose_scales(entropy::fit_widths(matrix).widths, noise, entropy::kSweepFeedback),
                        matrix)) {}

  Tensor round(const Tile& tile) override {
    Tile near{.target = tile.target.cpu(),
              .feedback = tile.feedback.cpu(),
              .columns = tile.columns.cpu().contiguous(),
              .rows = tile.rows.cpu().contiguous()};
    if (!low_rank_) return rest_.round(near).to(tile.target.device());
    const Tensor left = low_rank_->left.narrow(0, elements<int64_t>(near.rows).front(), near.rows.size(0));
    const Tensor known = low_rank_->right.index_select(0, near.columns).mm(left.t());
    near.target = near.target - known;
    return rest_.round(near).add_(known).to(tile.target.device());
  }

  Encoded finish() override {
    const entropy::Plane& plane = rest_.plane();
    const auto factors = low_rank_ ? std::optional(low_rank_->factors) : std::nullopt;
    return {.codec = kEntropyCodec,
            .shape = {plane.layout.rows.size(), plane.layout.columns.size()},
            .parts = {{kStreamPart, entropy::write_stream(plane, factors)}}};
  }

 private:
  std::optional<entropy::LowRank> low_rank_;
  entropy::PlaneRounder rest_;
};

class EntropyGrid final : public Grid {
 public:
  EntropyGrid(double loss_per_weight, int64_t rank) : loss_per_weight_(loss_per_weight), rank_(rank) {}

  std::string name() const override { return kEntropyCodec; }

  bool fits(int64_t rows, int64_t columns) const override {
    return std::min(rows, columns) >= 1 && std::max(rows, columns) <= entropy::kMaxSide;
  }

  double largest_weight() const override { return 1e33; }

  std::optional<int64_t> bytes(int64_t /*rows*/, int64_t /*columns*/) const override { return std::nullopt; }

  Tiling tiling() const override { return {.width = 32, .row_multiple = 64, .rows_in_order = true}; }

  std::unique_ptr<Rounder> start(const RoundingTask& task) const override {
    if (!std::isfinite(loss_per_weight_) || loss_per_weight_ <= 0) {
      fail("the {} grid needs a positive loss per weight, not {}", kEntropyCodec, loss_per_weight_);
    }
    const Tensor matrix = task.weights.cpu().contiguous();
    return std::make_unique<EntropyRounder>(matrix, entropy::allowed_noise(task, loss_per_weight_),
                                            std::min({rank_, entropy::kMaxRank, matrix.size(0), matrix.size(1)}));
  }

  Tensor decode(const Encoded& encoded) const override {
    const Tensor stream = part_of(encoded, kStreamPart, {-1});
    if (stream.scalar_type() != at::kByte) refuse("the stream of a {} tensor is not of uint8", kEntropyCodec);
    return entropy::read_stream(stream, encoded.shape.at(0), encoded.shape.at(1));
  }

 private:
  double loss_per_weight_;
  int64_t rank_;
};

}  // namespace

GridPtr entropy_grid(double loss_per_weight, int64_t rank) {
  return std::make_shared<EntropyGrid>(loss_per_weight, rank);
}

}  // namespace chmc
