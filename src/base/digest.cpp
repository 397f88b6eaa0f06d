#include "base/digest.h"

#include <fmt/ranges.h>
#include <xxhash.h>

namespace chmc {

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string tensor_digest(const Tensor& tensor) {
  const Tensor packed = tensor.cpu().contiguous();
  return digest(fmt::format("{} {} {}", c10::toString(packed.scalar_type()), packed.sizes().vec(),
                            digest({static_cast<const char*>(packed.const_data_ptr()), packed.nbytes()})));
}

}  // namespace chmc
