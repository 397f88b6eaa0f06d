#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/json.h"
#include "chmc/sweep.h"
#include "report/page.h"

namespace chmc {

/// The files that a sweep's folder shows, by name.
std::map<std::string, std::string> sweep_files(const SweepResult& result);

Json sweep_json(const SweepResult& result);

/// For reading: a table under a heading for each model and budget, and then one of the switches.
std::vector<std::pair<std::string, Table>> sweep_tables(const SweepResult& result);

}  // namespace chmc
