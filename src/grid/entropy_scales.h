#pragma once
// How wide a matrix's values are and how finely they are rounded, row by row and column by column.

#include <cstdint>
#include <vector>

#include "base/tensor.h"
#include "grid/entropy_stream.h"
#include "grid/grid.h"

namespace chmc::entropy {

/// A scale for every entry: 2^((rows[r] + columns[j]) / 8).
struct Profile {
  std::vector<double> rows;
  std::vector<double> columns;
};

/// [count] fp32: 2^(exponent / 8) for each.
Tensor sizes_of(const std::vector<double>& exponents);
/// The inverse of that, for positive sizes.
std::vector<double> exponents_of(const Tensor& sizes);
double median(std::vector<double> values);
/// first + factor * second.
std::vector<double> sum_of(std::vector<double> first, const std::vector<double>& second, double factor = 1);

/// Beyond this many widths a value counts as an outlier, and does not widen its row or column.
constexpr double kOutlierWidths = 6;

struct WidthFit {
  Profile widths;        // root mean squares
  double tail_bits = 0;  // what the values' shape saves on each, against a Gaussian's
};

/// `matrix` is fp32, contiguous and on the CPU, as are all that follow.
WidthFit fit_widths(const Tensor& matrix);

/// The root mean squared error at which every weight adds this loss.
Profile allowed_noise(const RoundingTask& task, double loss_per_weight);

/// The variance that a sweep's feedback adds to a weight before it is rounded, in units of the allowed noise's.
/// It is 0.3 to 0.6 in the layers of SmolLM2-135M.
constexpr double kSweepFeedback = 0.4;

/// The bits that a Gaussian value takes, given its variance and the feedback's in units of the allowed noise's.
double expected_bits(double variance, double feedback);

/// A layout, and what only the encoder needs to know of it.
struct Scales {
  Layout layout;
  /// By level: the variance of the values, in units of the allowed noise's.
  std::array<float, kLevels> variances{};
  double side_bits = 0;  // of the rows and columns, estimated
};

Scales choose_scales(const Profile& widths, const Profile& noise, double feedback);

/// Coarsens the steps of any row whose codes would come near overflowing.
void make_room(Layout& layout, const Tensor& matrix);

}  // namespace chmc::entropy
