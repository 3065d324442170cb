add_library(draftd_kernels STATIC
  automaton/automaton.cc
  automaton/step_cpu.cc
  budget/threshold_cpu.cc
  device/choose_backend.cc
  device/cpu_backend.cc
  device/host_memory.cc
  device/memory_budget.cc
  ngram/scan_cpu.cc)
target_link_libraries(draftd_kernels PUBLIC draftd_base)

if(DRAFTD_WITH_CUDA)
  target_sources(draftd_kernels PRIVATE
    automaton/step_cuda.cu
    budget/threshold_cuda.cu
    device/cuda_backend.cu
    device/cuda_batch.cu
    device/cuda_memory.cu
    ngram/scan_cuda.cu)
  target_compile_definitions(draftd_kernels PUBLIC DRAFTD_WITH_CUDA)
endif()
