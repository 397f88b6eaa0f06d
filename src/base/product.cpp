#include "base/product.h"

#include <ATen/Context.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/mkldnn_linear.h>

#include <algorithm>
#include <atomic>

#include "base/fixed_point_kernels.h"

namespace chmc {
namespace {

std::atomic<bool> fixed_point_allowed{false};

/// MKL keeps to 256-bit vectors on AMD processors; oneDNN does not.
bool prefers_onednn() {
#ifdef __x86_64__
  return at::hasMKLDNN() && __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

fixed_point::Panels panels_of(const Tensor& codes, const Tensor& scales, int64_t rows) {
  return {.codes = codes.data_ptr<int16_t>(),
          .scales = scales.data_ptr<float>(),
          .rows = rows,
          .runs = codes.size(1),
          .pairs = codes.size(2)};
}

}  // namespace

bool allow_fixed_point(bool allowed) { return fixed_point_allowed.exchange(allowed); }

bool uses_fixed_point(at::Device device) { return fixed_point_allowed && device.is_cpu() && fixed_point::is_fastest(); }

FixedPoint::FixedPoint(const Tensor& matrix) : rows_(matrix.size(0)) {
  using fixed_point::kPanelRows;
  constexpr int64_t kWidenedRows = 2048;
  const int64_t depth = matrix.size(1);
  const int64_t runs = std::max<int64_t>(1, ceil_divide(depth, fixed_point::kLongestRun));
  const int64_t pairs = ceil_divide(depth, 16 * runs) * 8;
  codes_ = at::empty({ceil_divide(rows_, kPanelRows), runs, pairs, kPanelRows, 2}, at::kShort);
  scales_ = at::empty({codes_.size(0), runs, kPanelRows});
  for (int64_t first = 0; first < rows_; first += kWidenedRows) {
    const FixedPoint part = slice(first, first + kWidenedRows);
    Tensor floats = matrix.narrow(0, first, part.rows_).to(at::kFloat);
    if (floats.stride(0) != 1 && floats.stride(1) != 1) floats = floats.contiguous();
    fixed_point::pack({.values = floats.const_data_ptr<float>(),
                       .depth = depth,
                       .row_stride = floats.stride(0),
                       .depth_stride = floats.stride(1)},
                      panels_of(part.codes_, part.scales_, part.rows_));
  }
}

FixedPoint FixedPoint::slice(int64_t first, int64_t last) const {
  FixedPoint part = *this;
  part.rows_ = std::min(last, rows_) - first;
  const int64_t panels = ceil_divide(part.rows_, fixed_point::kPanelRows);
  part.codes_ = codes_.narrow(0, first / fixed_point::kPanelRows, panels);
  part.scales_ = scales_.narrow(0, first / fixed_point::kPanelRows, panels);
  return part;
}

void FixedPoint::multiply(const FixedPoint& other, const Tensor& result, Into into) const {
  TORCH_INTERNAL_ASSERT(codes_.sizes().slice(1) == other.codes_.sizes().slice(1) &&
                        result.numel() == rows_ * other.rows_);
  fixed_point::multiply(panels_of(codes_, scales_, rows_), panels_of(other.codes_, other.scales_, other.rows_),
                        {.values = elements<float>(result).data(),
                         .add = into != Into::kReplace,
                         .upper = into == Into::kAddUpperTriangle});
}

Tensor multiply(const Tensor& inputs, const Tensor& weight) {
  if (prefers_onednn() && inputs.is_cpu() && inputs.numel() > 0 && !inputs.requires_grad()) {
    return at::mkldnn_linear(inputs.to_mkldnn(), weight.contiguous()).to_dense();
  }
  return at::linear(inputs, weight);
}

Tensor multiply(const Tensor& inputs, const FixedPoint& weight) {
  std::vector<int64_t> shape = inputs.sizes().vec();
  shape.back() = weight.rows();
  Tensor outputs = at::empty(shape);
  FixedPoint(inputs.flatten(0, -2)).multiply(weight, outputs, FixedPoint::Into::kReplace);
  return outputs;
}

void add_cross_product(const Tensor& sum, const Tensor& left, const Tensor& right) {
  if (uses_fixed_point(sum.device())) {
    FixedPoint(left.t()).multiply(FixedPoint(right.t()), sum, FixedPoint::Into::kAdd);
  } else {
    sum.addmm_(left.t(), right);
  }
}

void add_gram_product(const Tensor& sum, const Tensor& rows) {
  if (uses_fixed_point(sum.device())) {
    const FixedPoint operand(rows.t());
    operand.multiply(operand, sum, FixedPoint::Into::kAddUpperTriangle);
    return;
  }
  // Narrow strips waste least on the diagonal; below this, products lose speed.
  const int64_t strip = std::max<int64_t>(96, sum.size(0) / 12 / 16 * 16);
  for (int64_t first = 0; first < sum.size(0); first += strip) {
    sum.slice(0, first, first + strip)
        .slice(1, first)
        .addmm_(rows.slice(1, first, first + strip).t(), rows.slice(1, first));
  }
}

}  // namespace chmc
