add_library(draftd_kernels STATIC
  automaton/automaton.cc
  automaton/step_cpu.cc
  blend/corpus_ring.cc
  blend/history_index.cc
  blend/step_cpu.cc
  blend/trail.cc
  blend/weights.cc
  budget/likeliest_cpu.cc
  budget/threshold_cpu.cc
  device/choose_backend.cc
  device/cpu_backend.cc
  device/host_memory.cc
  device/memory_budget.cc
  ngram/scan_cpu.cc)
target_link_libraries(draftd_kernels PUBLIC draftd_base)

# The default weights, as an array's initialiser.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS blend/default.weights)
file(READ blend/default.weights weights HEX)
string(REGEX REPLACE "(..)" "0x\\1," weights ${weights})
file(CONFIGURE OUTPUT default_weights.inc CONTENT ${weights})
target_include_directories(draftd_kernels PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

if(DRAFTD_WITH_CUDA)
  target_sources(draftd_kernels PRIVATE
    automaton/step_cuda.cu
    blend/step_cuda.cu
    budget/likeliest_cuda.cu
    budget/threshold_cuda.cu
    device/cuda_backend.cu
    device/cuda_batch.cu
    device/cuda_memory.cu
    ngram/scan_cuda.cu)
  target_compile_definitions(draftd_kernels PUBLIC DRAFTD_WITH_CUDA)
endif()
