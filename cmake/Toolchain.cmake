# Languages, warnings and sanitizers, for every target.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# The build type Demo compiles in three fifths of the time, and gives the same drafts more slowly.
set(CMAKE_CXX_FLAGS_DEMO "-Og -DNDEBUG")
set(CMAKE_CUDA_FLAGS_DEMO -DNDEBUG)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Designated initialisers leave fields out on purpose.
set(host_warnings -Wall -Wextra -Wno-missing-field-initializers)
if(DRAFTD_WERROR)
  list(APPEND host_warnings -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${host_warnings};-fno-semantic-interposition>")

if(DRAFTD_SANITIZE)
  add_compile_options(-fsanitize=${DRAFTD_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${DRAFTD_SANITIZE})
endif()

if(DRAFTD_CUDA AND NOT DRAFTD_SANITIZE)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(DRAFTD_CUDA AND NOT DRAFTD_SANITIZE AND CMAKE_CUDA_COMPILER)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_banner)
  string(REGEX REPLACE ".*release ([0-9.]+).*" "\\1" nvcc_version "${nvcc_banner}")
  if(nvcc_version VERSION_LESS 12.5)
    message(FATAL_ERROR "The CUDA back end needs CUDA 12.5 or later, and ${CMAKE_CUDA_COMPILER} is "
                        "${nvcc_version}. Name a newer one in -DCMAKE_CUDA_COMPILER, or build the "
                        "CPU back end alone with -DDRAFTD_CUDA=OFF.")
  endif()
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    # Ampere and Hopper, and PTX for whatever is newer.
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
    # The driver compiles PTX at each start of a container, so Blackwell gets its own code too.
    if(nvcc_version VERSION_GREATER_EQUAL 12.8)
      list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real)
    endif()
  endif()
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static) # So that the daemon starts where there is no driver.
  enable_language(CUDA)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20) # Unknown to Debian 12's CMake.
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  # Otherwise Debian 12's CMake fails on deprecating nvToolsExt, which these toolkits lack.
  set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
  find_package(CUDAToolkit 12.5 REQUIRED)
  list(JOIN host_warnings "," nvcc_host_warnings)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-lineinfo;-Xcompiler=${nvcc_host_warnings}>")
  if(DRAFTD_WERROR)
    add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>")
  endif()
  set(DRAFTD_WITH_CUDA ON)
else()
  message(STATUS "Building the CPU back end only")
  set(DRAFTD_WITH_CUDA OFF)
endif()
