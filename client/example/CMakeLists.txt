# A project of its own, which uses an installed draftd.
cmake_minimum_required(VERSION 3.25)
project(decode_loop LANGUAGES CXX)

find_package(draftd REQUIRED)
add_executable(decode_loop decode_loop.cc)
target_link_libraries(decode_loop PRIVATE draftd::client)
