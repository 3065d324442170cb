add_library(draftd_base INTERFACE)
target_include_directories(draftd_base INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(draftd_base INTERFACE deps::absl)
target_compile_definitions(draftd_base INTERFACE DRAFTD_VERSION="${PROJECT_VERSION}")

add_library(draftd_files STATIC escape.cc files.cc)
target_link_libraries(draftd_files PUBLIC $<BUILD_INTERFACE:draftd_base>)
export_library(files)

add_library(draftd_private_socket STATIC private_socket.cc)
target_link_libraries(draftd_private_socket PUBLIC draftd_base)

add_library(draftd_threads STATIC cores.cc crew.cc thread_pool.cc)
target_link_libraries(draftd_threads PUBLIC draftd_base)
