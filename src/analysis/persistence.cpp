#include "analysis/persistence.h"

#include <gudhi/Persistent_cohomology.h>
#include <gudhi/Rips_complex.h>
#include <gudhi/Simplex_tree.h>

#include <limits>

namespace chmc {

std::array<Diagram, 2> persistence_of(const std::vector<std::vector<double>>& lengths) {
  using Complex = Gudhi::Simplex_tree<>;
  using Cohomology =
      Gudhi::persistent_cohomology::Persistent_cohomology<Complex, Gudhi::persistent_cohomology::Field_Zp>;
  Complex complex;
  Gudhi::rips_complex::Rips_complex<double>(lengths, std::numeric_limits<double>::max()).create_complex(complex, 2);
  // The top dimension is left out unless asked for, and in a graph without triangles that is where the loops are.
  Cohomology cohomology(complex, /*persistence_dim_max=*/complex.dimension() < 2);
  cohomology.init_coefficients(2);
  cohomology.compute_persistent_cohomology();
  return {cohomology.intervals_in_dimension(0), cohomology.intervals_in_dimension(1)};
}

}  // namespace chmc
