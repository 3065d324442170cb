find_package(GTest REQUIRED)
include(GoogleTest)

add_library(draftd_test_support STATIC support/mask_case.cc support/reference.cc)
target_link_libraries(draftd_test_support PUBLIC draftd_mask GTest::gmock GTest::gtest_main)

function(add_test_program name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} draftd_test_support)
  # Tests are long to optimise and short to run. The code under test keeps its own flags.
  target_compile_options(${name} PRIVATE -O1)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 600)
endfunction()

add_test_program(kernels_test
  SOURCES kernels/automaton_test.cc kernels/blend_cpu_test.cc kernels/blend_test.cc
          kernels/counts_test.cc kernels/device_test.cc kernels/forecasts_test.cc
          kernels/mask_test.cc kernels/matrix_test.cc kernels/row_queues_test.cc
          kernels/scan_test.cc kernels/tree_test.cc
  LIBRARIES draftd_kernels)
add_test_program(server_test
  SOURCES server/batcher_test.cc server/blend_random_test.cc server/blend_test.cc
          server/corpus_counts_test.cc server/corpus_memory_test.cc server/corpus_model_test.cc
          server/corpus_test.cc server/corpus_text_test.cc
          server/draft_masks_test.cc server/forecasts_test.cc server/head_forecasts_test.cc
          server/grammar_store_test.cc server/grammar_test.cc
          server/last_draft_test.cc server/lifecycle_test.cc server/limits_test.cc server/main.cc
          server/random_test.cc server/rules_test.cc server/schema_test.cc
          server/snapshots_test.cc
  LIBRARIES draftd_snapshot deps::xgrammar nlohmann_json::nlohmann_json)
add_test_program(ops_test SOURCES ops/lifecycle_test.cc ops/log_test.cc ops/stored_formats_test.cc
  LIBRARIES draftd_client draftd_daemon draftd_health_proto)
target_compile_definitions(ops_test PRIVATE DRAFTD_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
add_test_program(client_test
  SOURCES client/core_test.cc client/lengths_test.cc client/polling_gate_test.cc client/trace_test.cc
  LIBRARIES draftd_client_core draftd_messages draftd_trace)
add_test_program(rpc_test
  SOURCES rpc/daemon_test.cc rpc/drafter_test.cc rpc/in_place_caller_test.cc rpc/lane_test.cc
          rpc/masker_test.cc rpc/publishing_test.cc
  LIBRARIES draftd_transport draftd_client)
add_dependencies(rpc_test draftd)
if(DRAFTD_WITH_CUDA)
  target_sources(rpc_test PRIVATE rpc/in_place_gpu_test.cc)
  target_link_libraries(rpc_test PRIVATE draftd_client_cuda)
endif()

add_test_program(soak_test SOURCES soak/clients.cc soak/soak_test.cc
  LIBRARIES draftd_client draftd_kernels)
add_dependencies(soak_test draftd)

# tests/fleet/test_fleet.py runs it.
add_executable(nats_churn fleet/nats_churn.cc)
target_link_libraries(nats_churn PRIVATE draftd_fleet)

# Only scripts/fuzz links it. Other builds know its sources, for the linter.
add_executable(fuzz EXCLUDE_FROM_ALL fuzz/lane.cc fuzz/main.cc fuzz/parsers.cc fuzz/steps.cc)
target_link_libraries(fuzz PRIVATE draftd_client draftd_npy draftd_transport draftd_trace)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
