add_library(draftd_client STATIC
  src/connection.cc
  src/corpus_load.cc
  src/session.cc
  src/step.cc
  src/step_stream.cc)
add_library(draftd::client ALIAS draftd_client)
target_include_directories(draftd_client PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(draftd_client PUBLIC draftd_proto $<BUILD_INTERFACE:draftd_base>)
target_compile_features(draftd_client PUBLIC cxx_std_20)
set_target_properties(draftd_client PROPERTIES EXPORT_NAME client)

add_executable(draftctl
  draftctl/corpus.cc
  draftctl/draft.cc
  draftctl/from_flags.cc
  draftctl/health.cc
  draftctl/inspect.cc
  draftctl/main.cc
  draftctl/replay.cc
  draftctl/report.cc)
target_link_libraries(draftctl PRIVATE draftd_client draftd_health_proto draftd_trace CLI11::CLI11)

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/draftd)
write_basic_package_version_file(draftdConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS draftctl)
install(TARGETS draftd_client EXPORT draftd INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT draftd NAMESPACE draftd:: FILE draftdTargets.cmake DESTINATION ${package_dir})
install(FILES draftdConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/draftdConfigVersion.cmake
        DESTINATION ${package_dir})

if(DRAFTD_TESTS)
  add_executable(decode_loop example/decode_loop.cc)
  target_link_libraries(decode_loop PRIVATE draftd::client)
endif()
