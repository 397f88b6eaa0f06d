#include "plan/allocate.h"

#include <algorithm>
#include <queue>
#include <tuple>
#include <utility>

namespace chmc {

std::vector<size_t> allocate(const std::vector<std::vector<Option>>& lists, int64_t budget) {
  std::vector<size_t> chosen;
  for (const std::vector<Option>& options : lists) {
    const auto smallest = std::ranges::min_element(
        options, {}, [](const Option& option) { return std::pair(option.bytes, option.loss); });
    chosen.push_back(smallest - options.begin());
    budget -= smallest->bytes;
  }

  struct Step {
    double gain;  // for each byte
    size_t list, from, to;
    bool operator<(const Step& other) const {
      return std::tie(gain, other.list, other.to) < std::tie(other.gain, list, to);
    }
  };
  std::priority_queue<Step> steps;
  const auto offer_steps = [&](size_t list) {
    const Option& now = lists[list][chosen[list]];
    for (size_t to = 0; to < lists[list].size(); ++to) {
      const Option& next = lists[list][to];
      if (next.bytes <= now.bytes || next.loss > now.loss) continue;
      steps.push({.gain = (now.loss - next.loss) / static_cast<double>(next.bytes - now.bytes),
                  .list = list,
                  .from = chosen[list],
                  .to = to});
    }
  };
  for (size_t list = 0; list < lists.size(); ++list) offer_steps(list);
  while (!steps.empty()) {
    const Step step = steps.top();
    steps.pop();
    const int64_t cost = lists[step.list][step.to].bytes - lists[step.list][step.from].bytes;
    if (step.from != chosen[step.list] || cost > budget) continue;
    budget -= cost;
    chosen[step.list] = step.to;
    offer_steps(step.list);
  }
  return chosen;
}

}  // namespace chmc
