#pragma once

#include <algorithm>
#include <cstddef>
#include <random>
#include <string>

namespace chmc::test {

/// `bytes` with one piece of damage that starts within the first `reach` bytes.
inline std::string mutated(std::string bytes, size_t reach, std::mt19937& random) {
  const size_t place = random() % std::min(reach, bytes.size());
  const size_t length = std::min<size_t>(1 + (random() % 8), bytes.size() - place);
  switch (random() % 8) {
    case 0:
      return bytes.substr(0, place);
    case 1:
      return bytes.erase(place, length);
    case 2:
      return bytes.insert(place, length, static_cast<char>(random()));
    case 3:
      return bytes.replace(place, length, length, random() % 2 == 0 ? '\0' : '\xFF');
    case 4:  // Often leaves a header valid JSON.
      bytes[std::min(bytes.find_first_of("0123456789", place), bytes.size() - 1)] =
          static_cast<char>('0' + (random() % 10));
      return bytes;
    default:
      bytes[place] = static_cast<char>(bytes[place] ^ (1 << (random() % 8)));
      return bytes;
  }
}

}  // namespace chmc::test
