# A program on an installed chmc:
#   cmake -S examples/library -B build-example -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-example
cmake_minimum_required(VERSION 3.25)
project(chmc_example LANGUAGES CXX)

find_package(chmc 0.1 REQUIRED)

add_executable(quantize-and-score quantize_and_score.cpp)
target_link_libraries(quantize-and-score PRIVATE chmc::chmc)
