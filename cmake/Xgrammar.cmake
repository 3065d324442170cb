# xgrammar, whose headers are the target deps::xgrammar. Distributions do not ship it, so it is built
# from its source package, which pip fetches from whichever index it is set to use. To build offline,
# name that file in -DDRAFTD_XGRAMMAR_ARCHIVE.
#
# server/grammar/parser.cc and server/schema/dfa.cc read xgrammar's private headers. Check them when
# the version changes.
set(xgrammar_version 0.2.9)
set(xgrammar_sha256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)

set(DRAFTD_XGRAMMAR_ARCHIVE ${PROJECT_SOURCE_DIR}/build/downloads/xgrammar-${xgrammar_version}.tar.gz
    CACHE FILEPATH "xgrammar's source package; it is downloaded if it is missing")
if(NOT EXISTS ${DRAFTD_XGRAMMAR_ARCHIVE})
  cmake_path(GET DRAFTD_XGRAMMAR_ARCHIVE PARENT_PATH downloads)
  execute_process(
    COMMAND python3 -m pip download --quiet --no-deps --no-binary xgrammar --dest ${downloads}
            xgrammar==${xgrammar_version}
    COMMAND_ERROR_IS_FATAL ANY)
endif()

include(FetchContent)
# Its own CMakeLists.txt builds Python bindings and installs headers, so only its sources are used.
FetchContent_Declare(xgrammar URL ${DRAFTD_XGRAMMAR_ARCHIVE} URL_HASH SHA256=${xgrammar_sha256}
                     DOWNLOAD_EXTRACT_TIMESTAMP ON SOURCE_SUBDIR cpp/support)
FetchContent_MakeAvailable(xgrammar)

add_library(deps::xgrammar INTERFACE IMPORTED)
target_include_directories(deps::xgrammar INTERFACE
  ${xgrammar_SOURCE_DIR}/include ${xgrammar_SOURCE_DIR}/cpp ${xgrammar_SOURCE_DIR}/3rdparty/picojson
  ${xgrammar_SOURCE_DIR}/3rdparty/dlpack/include)
# Its warnings hold tokens, so xgrammar_log.cc takes them.
target_compile_definitions(deps::xgrammar INTERFACE XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_LOG_CUSTOMIZE=1)

set(DRAFTD_XGRAMMAR_LIBRARY "" CACHE FILEPATH "Another build's libxgrammar.a, which saves minutes")
if(NOT DRAFTD_XGRAMMAR_LIBRARY)
  file(GLOB_RECURSE xgrammar_sources ${xgrammar_SOURCE_DIR}/cpp/*.cc)
  list(FILTER xgrammar_sources EXCLUDE REGEX /tvm_ffi/)
  add_library(xgrammar STATIC EXCLUDE_FROM_ALL
    ${xgrammar_sources} ${CMAKE_CURRENT_LIST_DIR}/xgrammar_log.cc)
  set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17
    COMPILE_OPTIONS "-w;-fno-semantic-interposition;$<$<CONFIG:Release>:-O2>")
  target_link_libraries(xgrammar PRIVATE deps::xgrammar)
  set(DRAFTD_XGRAMMAR_LIBRARY xgrammar)
endif()
