add_executable(chmc-decode-speed EXCLUDE_FROM_ALL decode_speed.cpp)
target_link_libraries(chmc-decode-speed PRIVATE chmc)
