#include <gtest/gtest.h>
#include <spdlog/spdlog.h>

#include <cstdlib>

int main(int argc, char** argv) {
  setenv("RC_PARAMS", "seed=1 max_success=40", /*overwrite=*/0);
  spdlog::set_level(spdlog::level::err);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
