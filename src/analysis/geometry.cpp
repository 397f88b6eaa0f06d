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

constexpr double kTiny = 1e-30;
constexpr double kRoundingShare = 1e-12;  // an axis with less of the energy is an artefact of fp64
constexpr int64_t kOverlapAxes = 10;

bool is_wide(const Tensor& matrix) { return matrix.size(0) < matrix.size(1); }

/// Its eigenvalues are the squared singular values, at a fraction of the cost of an SVD.
Tensor smaller_gram(const Tensor& matrix) { return is_wide(matrix) ? matrix.mm(matrix.t()) : matrix.t().mm(matrix); }

Tensor falling_shares(const Tensor& rising_eigenvalues) {
  const Tensor energies = rising_eigenvalues.flip(0).clamp_min(0);
  return energies / energies.sum().clamp_min(kTiny);
}

Json describe_shares(const Tensor& shares) {
  if (to_number(shares.sum()) < 0.5) return {{"d90", 0}, {"effective_rank", 0.0}};
  return {{"d90", (shares.cumsum(0) < 0.9).sum().item<int64_t>() + 1},
          {"effective_rank", std::exp(-to_number(shares.xlogy(shares).sum()))}};
}

Tensor row_lengths(const Tensor& matrix) { return matrix.norm(2, {1}, /*keepdim=*/true); }

Tensor unit_rows(const Tensor& matrix) { return matrix / row_lengths(matrix).clamp_min(kTiny); }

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

Components::Components(const Tensor& points) : cloud(points.to(at::kDouble)), centred(chmc::centred(cloud)) {
  const auto [values, vectors] = at::linalg_eigh(smaller_gram(centred));
  shares = falling_shares(values);
  axes = vectors.flip(1).slice(1, 0, (shares.slice(0, 0, kFewAxes) > kRoundingShare).sum().item<int64_t>());
  if (is_wide(centred)) axes = unit_rows(axes.t().mm(centred)).t();
}

Json measure_spectrum(const Tensor& matrix) {
  return describe_shares(falling_shares(at::linalg_eigvalsh(smaller_gram(matrix.to(at::kDouble)))));
}

Json measure_cone(const Components& cloud) {
  const Tensor directions = unit_rows(cloud.cloud);
  const auto count = static_cast<double>(directions.size(0));
  Json cone = describe_shares(cloud.shares);
  cone["top3_share"] = to_number(cloud.shares.slice(0, 0, 3).sum());
  // The square of the directions' sum is the sum of all their cosines, each token's with itself included.
  cone["mean_cosine"] = to_number(directions.sum(0).square().sum() - directions.square().sum()) / (count * (count - 1));
  return cone;
}

Json project(const Components& cloud, const Tensor& tokens) {
  const Tensor known = cloud.centred.index_select(0, tokens).mm(cloud.axes.slice(1, 0, 3));
  Json points = Json::array();
  for (const Tensor& point : at::constant_pad_nd(known, {0, 3 - known.size(1)}).cpu().contiguous().unbind()) {
    points.emplace_back(elements<double>(point));
  }
  return points;
}

Json measure_block_drift(const Components& pre, const Tensor& post) {
  const Components drift(post - pre.cloud);
  const double overlap = overlap_of(drift, pre);
  Json result = describe_shares(drift.shares);
  result["cap30"] = ratio(drift.centred.mm(pre.axes).square().sum(), drift.centred.square().sum());
  result["overlap"] = overlap;
  result["relative_size"] = ratio(row_lengths(drift.cloud).mean(), row_lengths(pre.cloud).mean());
  result["verdict"] = drift_verdict(result["d90"], overlap);
  return result;
}

Json measure_layer_drift(const Tensor& inputs, const Tensor& weights, const Tensor& changed) {
  if (inputs.size(0) == 0) return {{"d90", 0}, {"effective_rank", 0.0}, {"relative_size", 0.0}};
  Tensor error = weights - changed;
  // The orthonormal factor of a tall matrix changes neither the lengths nor the singular values of its outputs.
  if (error.size(0) > error.size(1)) error = std::get<1>(at::linalg_qr(error, "r")).contiguous();
  const Tensor drift = multiply(inputs, error).to(at::kDouble);
  Json result = measure_spectrum(centred(drift));
  result["relative_size"] = ratio(drift.norm(), multiply(inputs, weights).to(at::kDouble).norm());
  return result;
}

double mean_cosine(const Tensor& pre, const Tensor& post) {
  return to_number((unit_rows(pre) * unit_rows(post)).sum(1).mean());
}

}  // namespace chmc
