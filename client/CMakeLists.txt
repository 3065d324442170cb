add_subdirectory(core)
export_library(client_core)

add_library(draftd_client STATIC
  src/connection.cc
  src/corpus_load.cc
  src/drafter.cc
  src/in_place_caller.cc
  src/mask_job.cc
  src/masker.cc
  src/session.cc
  src/step.cc
  transport/grpc_transport.cc)
target_include_directories(draftd_client PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(draftd_client PUBLIC draftd_client_core draftd_files draftd_mask draftd_proto)
export_library(client)

if(DRAFTD_WITH_CUDA)
  add_library(draftd_client_cuda STATIC src/in_place_masker.cc)
  target_link_libraries(draftd_client_cuda PUBLIC draftd_client draftd_mask_cuda)
  export_library(client_cuda)
endif()

add_library(draftd_trace STATIC
  trace/replay.cc
  trace/suffix_rule.cc
  trace/text.cc
  trace/text_file.cc
  trace/token_files.cc)
target_link_libraries(draftd_trace
  PUBLIC draftd_files nlohmann_json::nlohmann_json PRIVATE deps::compression)

add_library(draftd_npy STATIC draftctl/npy.cc)
target_link_libraries(draftd_npy PUBLIC draftd_files draftd_mask PRIVATE deps::grpc)

add_executable(draftctl
  draftctl/bench.cc
  draftctl/bench_client.cc
  draftctl/corpus.cc
  draftctl/draft.cc
  draftctl/draft_view.cc
  draftctl/from_flags.cc
  draftctl/grammar.cc
  draftctl/health.cc
  draftctl/inspect.cc
  draftctl/main.cc
  draftctl/mask.cc
  draftctl/replay.cc
  draftctl/report.cc
  draftctl/request.cc
  draftctl/top.cc
  draftctl/vocabulary.cc)
target_link_libraries(draftctl PRIVATE
  draftd_client draftd_corpus_file draftd_health_proto draftd_npy draftd_trace CLI11::CLI11
  deps::xgrammar ${DRAFTD_XGRAMMAR_LIBRARY})
# It only reads the command line, and CLI11 is slow to optimise.
set_source_files_properties(draftctl/main.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/draftd)
write_basic_package_version_file(draftdConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS draftctl)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT draftd NAMESPACE draftd:: FILE draftdTargets.cmake DESTINATION ${package_dir})
install(FILES draftdConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/draftdConfigVersion.cmake
        DESTINATION ${package_dir})

if(DRAFTD_TESTS)
  add_executable(decode_loop example/decode_loop.cc)
  target_link_libraries(decode_loop PRIVATE draftd::client)
endif()
