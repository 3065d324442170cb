# What shares a unit with a kernel changes how it is inlined, and so how fast it is.
set(CMAKE_UNITY_BUILD OFF)

# Matrices and the mask kernels, which the client library and engines link too.
add_library(draftd_mask STATIC
  mask/apply_cpu.cc
  mask/job.cc
  matrix/matrix.cc
  matrix/view.cc)
target_link_libraries(draftd_mask PUBLIC
  $<BUILD_INTERFACE:draftd_base> $<INSTALL_INTERFACE:PkgConfig::draftd_deps>)
target_include_directories(draftd_mask PUBLIC $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/draftd>)
export_library(mask)
foreach(header common/portable.h mask/apply_cpu.h mask/apply_cuda.h mask/job.h mask/masker.h
               mask/rules.h matrix/host_copier.h matrix/layout.h matrix/matrix.h matrix/view.h)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/draftd/kernels/${folder})
endforeach()

if(DRAFTD_WITH_CUDA)
  add_library(draftd_mask_cuda STATIC
    mask/apply_cuda.cu
    mask/masker_cuda.cu
    matrix/cuda_ipc.cu
    matrix/host_copier.cu
    matrix/matrix_cuda.cu)
  target_link_libraries(draftd_mask_cuda PUBLIC draftd_mask CUDA::cudart_static)
  target_compile_definitions(draftd_mask_cuda PUBLIC DRAFTD_WITH_CUDA)
  export_library(mask_cuda)
endif()

add_library(draftd_kernels STATIC
  automaton/automaton.cc
  backend/choose_backend.cc
  backend/cpu_backend.cc
  backend/row_queues.cc
  backend/work.cc
  blend/corpus_ring.cc
  blend/count_table.cc
  blend/history_index.cc
  blend/scorer_cpu.cc
  blend/step_cpu.cc
  blend/weights.cc
  ngram/scan_cpu.cc
  runtime/host_memory.cc
  runtime/memory_budget.cc
  token_budget/apply_cpu.cc)
target_link_libraries(draftd_kernels PUBLIC draftd_files draftd_mask draftd_threads)

# Its wide vectors never cross a call that is not inlined.
set_source_files_properties(blend/step_cpu.cc PROPERTIES COMPILE_OPTIONS -Wno-psabi)

# The default weights, as an array's initialiser.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS blend/default.weights)
file(READ blend/default.weights weights HEX)
string(REGEX REPLACE "(..)" "0x\\1," weights ${weights})
file(CONFIGURE OUTPUT default_weights.inc CONTENT ${weights})
target_include_directories(draftd_kernels PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

if(DRAFTD_WITH_CUDA)
  target_sources(draftd_kernels PRIVATE
    backend/cuda_backend.cu
    backend/cuda_batch.cu
    blend/step_cuda.cu
    ngram/scan_cuda.cu
    runtime/cuda_memory.cu
    runtime/kernel_copy.cu
    token_budget/likeliest_cuda.cu
    token_budget/threshold_cuda.cu)
  target_link_libraries(draftd_kernels PUBLIC draftd_mask_cuda)
endif()
