#include "analysis/geometry.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/linalg_eigh.h>
#include <ATen/ops/linalg_eigvalsh.h>
#include <ATen/ops/linalg_qr.h>

#include <cmath>
#include <string>
#include <tuple>

#include "base/product.h"

namespace chmc {
namespace {

constexpr double kRoundingShare = 1e-12;  // an axis with less of the energy is an artefact of fp64
constexpr int64_t kOverlapAxes = 10;

bool is_wide(const Tensor& matrix) { return matrix.size(0) < matrix.size(1); }

/// The eigenvalues of its Gram matrix are the squared singular values, at a fraction of the cost of an SVD.
Tensor upright(const Tensor& matrix) { return is_wide(matrix) ? matrix.t() : matrix; }

Tensor falling_shares(const Tensor& rising_eigenvalues) {
  const Tensor energies = rising_eigenvalues.flip(0).clamp_min(0);
  return energies / energies.sum().clamp_min(kTiny);
}

/// Where no axes are needed, the fast product will do: its errors hold about a ten-millionth of the energy.
Tensor shares_of(const Tensor& matrix) {
  const Tensor rows = upright(matrix / matrix.abs().max().clamp_min(kTiny)).to(at::kFloat);
  const Tensor gram = rows.new_zeros({rows.size(1), rows.size(1)});
  add_gram_product(gram, rows);
  return falling_shares(at::linalg_eigvalsh(gram.to(at::kDouble), "U"));
}

Json describe_shares(const Tensor& shares) {
  if (to_number(shares.sum()) < 0.5) return {{"d90", 0}, {"effective_rank", 0.0}};
  return {{"d90", (shares.cumsum(0) < 0.9).sum().item<int64_t>() + 1},
          {"effective_rank", std::exp(-to_number(shares.xlogy(shares).sum()))}};
}

double ratio(const Tensor& part, const Tensor& whole) { return to_number(part / whole.clamp_min(kTiny)); }

/// How well each leading axis of the drift lines up with some leading axis of the cone, weighted by its energy.
double overlap_of(const Components& drift, const Components& cone) {
  const Tensor cosines = drift.axes.slice(1, 0, kOverlapAxes).t().mm(cone.axes.slice(1, 0, kOverlapAxes)).abs();
  if (cosines.numel() == 0) return 0;
  const Tensor weights = drift.shares.slice(0, 0, cosines.size(0));
  return ratio(weights.dot(cosines.amax(1)), weights.sum());
}

std::string drift_verdict(int64_t d90, double overlap) {
  if (d90 == 0) return "no drift";
  if (d90 > 50 || overlap < 0.3) return "stop";
  return d90 < kFewAxes && overlap > 0.5 ? "pass" : "marginal";
}

}  // namespace

Tensor centred(const Tensor& cloud) { return cloud - cloud.mean(0); }

Tensor lengths_of(const Tensor& vectors) { return vectors.norm(2, {-1}, /*keepdim=*/true); }

Tensor directions_of(const Tensor& vectors) { return vectors / lengths_of(vectors).clamp_min(kTiny); }

Components::Components(const Tensor& points) : cloud(points.to(at::kDouble)), centred(chmc::centred(cloud)) {
  const auto [values, vectors] = at::linalg_eigh(upright(centred).t().mm(upright(centred)));
  shares = falling_shares(values);
  axes = vectors.flip(1).slice(1, 0, (shares.slice(0, 0, kFewAxes) > kRoundingShare).sum().item<int64_t>());
  if (is_wide(centred)) axes = directions_of(axes.t().mm(centred)).t();
}

Json measure_spectrum(const Tensor& matrix) { return describe_shares(shares_of(matrix)); }

Json measure_cone(const Tensor& cloud) {
  const Tensor shares = shares_of(centred(cloud));
  const Tensor directions = directions_of(cloud.to(at::kDouble));
  const auto count = static_cast<double>(directions.size(0));
  Json cone = describe_shares(shares);
  cone["top3_share"] = to_number(shares.slice(0, 0, 3).sum());
  // The square of the directions' sum is the sum of all their cosines, each token's with itself included.
  cone["mean_cosine"] = to_number(directions.sum(0).square().sum() - directions.square().sum()) / (count * (count - 1));
  return cone;
}

Json project(const Components& cloud, const Tensor& points) {
  const Tensor known = (points - cloud.cloud.mean(0)).mm(cloud.axes.slice(1, 0, 3));
  Json projected = Json::array();
  for (const Tensor& point : at::constant_pad_nd(known, {0, 3 - known.size(1)}).cpu().contiguous().unbind()) {
    projected.emplace_back(elements<double>(point));
  }
  return projected;
}

Json measure_block_drift(const Components& pre, const Tensor& post) {
  const Components drift(post - pre.cloud);
  const double overlap = overlap_of(drift, pre);
  Json result = describe_shares(drift.shares);
  result["cap30"] = ratio(drift.centred.mm(pre.axes).square().sum(), drift.centred.square().sum());
  result["overlap"] = overlap;
  result["relative_size"] = ratio(lengths_of(drift.cloud).mean(), lengths_of(pre.cloud).mean());
  result["verdict"] = drift_verdict(result["d90"], overlap);
  return result;
}

Json measure_layer_drift(const Tensor& inputs, const Tensor& outputs, Tensor error) {
  if (inputs.size(0) == 0) return {{"d90", 0}, {"effective_rank", 0.0}, {"relative_size", 0.0}};
  // The orthonormal factor of a tall matrix changes neither the lengths nor the singular values of its outputs.
  if (error.size(0) > error.size(1)) error = std::get<1>(at::linalg_qr(error, "r")).contiguous();
  const Tensor drift = multiply(inputs, error);
  Json result = measure_spectrum(centred(drift));
  result["relative_size"] = ratio(drift.to(at::kDouble).norm(), outputs.to(at::kDouble).norm());
  return result;
}

double mean_cosine(const Tensor& pre, const Tensor& post) {
  return to_number((directions_of(pre) * directions_of(post)).sum(1).mean());
}

}  // namespace chmc
