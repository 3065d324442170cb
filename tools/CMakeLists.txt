add_library(draftd_trace STATIC trace/replay.cc trace/token_files.cc)
target_link_libraries(draftd_trace PUBLIC draftd_base nlohmann_json::nlohmann_json)
