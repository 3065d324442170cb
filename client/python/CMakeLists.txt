# Builds draftd._native. pip fetches all that this needs but the compiler and Python's headers.
cmake_minimum_required(VERSION 3.25)
project(draftd_python LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

add_subdirectory(../core core)
# scripts/package asks for Python's stable ABI, which nanobind reaches through its backend package.
if(SKBUILD_SABI_COMPONENT)
  set(stable_abi BACKEND_MODULE nanobind_backend)
endif()
file(GLOB sources native/*.cc)
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS ${stable_abi} ${sources}
                    ../../base/cores.cc)
target_compile_options(_native PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(_native PRIVATE draftd_client_core)
install(TARGETS _native LIBRARY DESTINATION draftd)
