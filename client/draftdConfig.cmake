# find_package(draftd) gives the target draftd::client.
include(CMakeFindDependencyMacro)
find_dependency(PkgConfig)
pkg_check_modules(draftd_deps REQUIRED IMPORTED_TARGET grpc++ protobuf absl_statusor absl_strings)
include(${CMAKE_CURRENT_LIST_DIR}/draftdTargets.cmake)
