#include "plan/allocate.h"

#include <algorithm>
#include <queue>
#include <tuple>
#include <utility>

namespace chmc {
namespace {

using Lists = std::vector<std::vector<Option>>;

/// From the smallest options, keeps taking the step that buys most for each byte, until none fits.
std::vector<size_t> take_best_steps(const Lists& lists, int64_t budget) {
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

Option total_of(const Lists& lists, const std::vector<size_t>& chosen) {
  Option total;
  for (size_t list = 0; list < lists.size(); ++list) {
    total.bytes += lists[list][chosen[list]].bytes;
    total.loss += lists[list][chosen[list]].loss;
  }
  return total;
}

int64_t byte_range(const std::vector<Option>& options) {
  const auto [least, most] = std::ranges::minmax(options, {}, &Option::bytes);
  return most.bytes - least.bytes;
}

/// A large step no longer fits when its turn comes, though it may be worth undoing many small ones. So up to `depth`
/// of the lists that have such steps are held at each of their options in turn.
std::vector<size_t> search_large_steps(const Lists& lists, int64_t budget, int depth) {
  constexpr int64_t kSharesOfBudget = 20;
  std::vector<size_t> best = take_best_steps(lists, budget);
  const auto widest = std::ranges::max_element(lists, {}, byte_range);
  if (depth == 0 || widest == lists.end() || byte_range(*widest) < budget / kSharesOfBudget) return best;
  const size_t list = widest - lists.begin();
  Lists held = lists;
  for (size_t option = 0; option < widest->size(); ++option) {
    held[list] = {(*widest)[option]};
    std::vector<size_t> chosen = search_large_steps(held, budget, depth - 1);
    chosen[list] = option;
    const Option total = total_of(lists, chosen);
    if (total.bytes <= budget && total.loss < total_of(lists, best).loss) best = std::move(chosen);
  }
  return best;
}

}  // namespace

std::vector<size_t> allocate(const std::vector<std::vector<Option>>& lists, int64_t budget) {
  return search_large_steps(lists, budget, /*depth=*/2);  // the embedding and the head
}

}  // namespace chmc
