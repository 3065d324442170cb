add_library(draftd_recording STATIC train/recording.cc)
target_link_libraries(draftd_recording
  PUBLIC draftd_coordinator draftd_files draftd_messages draftd_trace)

add_executable(draftd-train
  train/examples.cc train/made_up_heads.cc train/main.cc train/network.cc train/quoting.cc)
target_link_libraries(draftd-train PRIVATE draftd_recording CLI11::CLI11)
# With no fused multiply-add, the vector width does not change the result.
target_compile_options(draftd-train PRIVATE -ffp-contract=off -fno-math-errno)
install(TARGETS draftd-train)
