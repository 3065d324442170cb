add_library(draftd_trace STATIC trace/draft_log.cc trace/replay.cc trace/text.cc trace/token_files.cc)
target_link_libraries(draftd_trace PUBLIC draftd_base nlohmann_json::nlohmann_json)

add_executable(draftd-train train/examples.cc train/main.cc train/network.cc train/quoting.cc)
target_link_libraries(draftd-train PRIVATE draftd_engine draftd_files draftd_trace CLI11::CLI11)
# With no fused multiply-add, the vector width does not change the result.
target_compile_options(draftd-train PRIVATE -ffp-contract=off -fno-math-errno)
install(TARGETS draftd-train)
