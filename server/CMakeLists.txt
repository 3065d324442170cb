add_library(draftd_engine STATIC
  engine/batcher.cc
  engine/blend_state.cc
  engine/checks.cc
  engine/client.cc
  engine/client_table.cc
  engine/corpus/corpus.cc
  engine/corpus/evictor.cc
  engine/corpus/link.cc
  engine/corpus/log.cc
  engine/corpus/store.cc
  engine/draft_masks.cc
  engine/draft_options.cc
  engine/draft_reader.cc
  engine/engine.cc
  engine/history.cc
  engine/indexer.cc
  engine/last_draft.cc
  engine/masking.cc
  engine/replica.cc
  engine/replicator.cc
  engine/request.cc
  engine/step.cc
  engine/step_builder.cc
  engine/step_plan.cc
  engine/tenants.cc)
target_link_libraries(draftd_engine PUBLIC draftd_kernels)

add_library(draftd_ops STATIC ops/corpus_messages.cc ops/snapshots.cc)
target_link_libraries(draftd_ops PUBLIC draftd_corpus_file draftd_engine)

add_library(draftd_rpc STATIC
  rpc/address.cc
  rpc/call.cc
  rpc/corpora_service.cc
  rpc/credentials.cc
  rpc/drafter_service.cc
  rpc/mask_service.cc
  rpc/polled_method.cc
  rpc/server.cc
  rpc/service.cc
  rpc/wire.cc)
target_link_libraries(draftd_rpc PUBLIC draftd_ops PRIVATE nlohmann_json::nlohmann_json)

add_library(draftd_daemon STATIC daemon.cc ops/log.cc ops/metrics.cc)
target_link_libraries(draftd_daemon
  PUBLIC draftd_rpc deps::spdlog PRIVATE nlohmann_json::nlohmann_json prometheus-cpp::pull)

add_executable(draftd flags.cc main.cc)
target_link_libraries(draftd PRIVATE draftd_daemon CLI11::CLI11)
install(TARGETS draftd)
