# find_package(draftd) gives the targets draftd::client and draftd::mask. If draftd was built with
# CUDA, and a toolkit is found, draftd::client_cuda and draftd::mask_cuda can be linked too.
include(CMakeFindDependencyMacro)
find_dependency(PkgConfig)
find_package(CUDAToolkit QUIET)
pkg_check_modules(draftd_deps REQUIRED IMPORTED_TARGET
                  grpc++ protobuf absl_flat_hash_map absl_statusor absl_strings)
include(${CMAKE_CURRENT_LIST_DIR}/draftdTargets.cmake)
