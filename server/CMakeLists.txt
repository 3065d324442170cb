# All that needs neither Protobuf nor gRPC.
add_library(draftd_coordinator STATIC
  coordinator/coordinator.cc
  coordinator/step_builder.cc
  core/checks.cc
  core/forecasts.cc
  core/grammar_spec.cc
  core/limits.cc
  core/step.cc
  corpus/capacity.cc
  corpus/corpus.cc
  corpus/counts.cc
  corpus/handle.cc
  corpus/index.cc
  corpus/load.cc
  corpus/memory.cc
  corpus/store.cc
  corpus/text.cc
  grammar/byte_table.cc
  grammar/compiler.cc
  grammar/compiler_main.cc
  grammar/compiler_pipe.cc
  grammar/compiler_process.cc
  grammar/json_lexer.cc
  grammar/mask_table.cc
  grammar/masks.cc
  grammar/matcher.cc
  grammar/parser.cc
  grammar/parser_recognizer.cc
  grammar/schema_masks.cc
  grammar/schema_parser.cc
  grammar/schema_recognizer.cc
  grammar/store.cc
  grammar/table_recognizer.cc
  grammar/token_lists.cc
  grammar/vocabulary.cc
  mask/masking.cc
  policy/policies.cc
  request/draft_masks.cc
  request/explanation.cc
  request/forecast_agreement.cc
  request/grammar_tracker.cc
  request/head_forecasts.cc
  request/index_updater.cc
  request/indexed_text.cc
  request/last_draft.cc
  request/request.cc
  request/request_forecasts.cc
  request/resources.cc
  schedule/batcher.cc
  schedule/indexer.cc
  schema/array_builder.cc
  schema/array_keywords.cc
  schema/builder.cc
  schema/compile.cc
  schema/dfa.cc
  schema/document.cc
  schema/ebnf.cc
  schema/formats.cc
  schema/graph.cc
  schema/keywords.cc
  schema/logic_keywords.cc
  schema/numbers.cc
  schema/object_builder.cc
  schema/object_keywords.cc
  schema/pattern.cc
  schema/pattern_syntax.cc
  schema/reader.cc
  schema/shape.cc
  schema/structural_tag.cc
  schema/value_keywords.cc
  step/client.cc
  step/client_table.cc
  step/draft_reader.cc
  step/grammar_draft.cc
  step/grammar_rows.cc
  step/step_plan.cc
  step/step_rows.cc)
target_link_libraries(draftd_coordinator PUBLIC draftd_kernels
  PRIVATE deps::re2 deps::xgrammar nlohmann_json::nlohmann_json ${DRAFTD_XGRAMMAR_LIBRARY})

add_library(draftd_snapshot STATIC snapshot/file.cc snapshot/messages.cc snapshot/snapshots.cc)
target_link_libraries(draftd_snapshot PUBLIC draftd_coordinator draftd_corpus_file)

add_library(draftd_fleet STATIC
  fleet/backlog.cc
  fleet/backlog_folder.cc
  fleet/broker.cc
  fleet/change.cc
  fleet/connector.cc
  fleet/fleet.cc
  fleet/follower.cc
  fleet/message.cc
  fleet/nats.cc
  fleet/outbox.cc
  fleet/receiver.cc
  fleet/topic.cc)
target_link_libraries(draftd_fleet
  PUBLIC draftd_snapshot draftd_fleet_proto PRIVATE nlohmann_json::nlohmann_json ${NATS})

add_library(draftd_service STATIC
  service/corpora_service.cc
  service/credentials.cc
  service/drafter_service.cc
  service/mask_service.cc
  service/wire.cc)
target_link_libraries(draftd_service PUBLIC draftd_snapshot PRIVATE nlohmann_json::nlohmann_json)

add_library(draftd_transport STATIC
  transport/grpc/acceptor.cc
  transport/grpc/grpc_call.cc
  transport/grpc/listener.cc
  transport/grpc/routes.cc
  transport/grpc/server.cc
  transport/grpc/socket_file.cc
  transport/grpc/tls.cc
  transport/lane/lanes.cc
  transport/lane/step_channel.cc)
target_link_libraries(draftd_transport
  PUBLIC draftd_lane draftd_private_socket draftd_proto draftd_service PRIVATE draftd_health_messages)

add_library(draftd_daemon STATIC daemon.cc ops/log.cc ops/metrics.cc ops/monitor.cc)
target_link_libraries(draftd_daemon
  PUBLIC draftd_fleet draftd_transport deps::spdlog PRIVATE nlohmann_json::nlohmann_json prometheus-cpp::pull)

add_executable(draftd flags.cc main.cc)
target_link_libraries(draftd PRIVATE draftd_daemon CLI11::CLI11)
# These only read the command line, and CLI11 is slow to optimise.
target_compile_options(draftd PRIVATE $<$<CONFIG:Release>:-O1>)
install(TARGETS draftd)
