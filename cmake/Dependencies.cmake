# Third-party libraries, as the targets deps::NAME or under their own names.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(spdlog REQUIRED)
find_package(CLI11 REQUIRED)
find_package(prometheus-cpp REQUIRED)
find_package(nlohmann_json REQUIRED)
find_library(NATS nats REQUIRED) # Debian has no archive of it.
find_program(PROTOC protoc REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

pkg_check_modules(ABSL REQUIRED absl_statusor absl_strings absl_str_format absl_flat_hash_map
                  absl_node_hash_map)
pkg_check_modules(GRPC REQUIRED grpc++ libcrypto libssl protobuf re2)
pkg_check_modules(RE2 REQUIRED re2)
pkg_check_modules(COMPRESSION REQUIRED liblzma zlib)
list(PREPEND GRPC_LIBRARIES grpc++_reflection)
list(PREPEND GRPC_STATIC_LIBRARIES grpc++_reflection)

function(add_dependency name prefix)
  add_library(deps::${name} INTERFACE IMPORTED)
  target_include_directories(deps::${name} INTERFACE ${${prefix}_INCLUDE_DIRS})
  target_link_directories(deps::${name} INTERFACE ${${prefix}_LIBRARY_DIRS})
  if(DRAFTD_STATIC)
    # One group, because these archives need each other in no single order.
    set(archives ${${prefix}_STATIC_LIBRARIES})
    list(REMOVE_DUPLICATES archives)
    list(REMOVE_ITEM archives dl rt m pthread)
    list(JOIN archives ",-l" joined)
    set(libraries "-Wl,-Bstatic,--start-group,-l${joined},--end-group,-Bdynamic")
  else()
    set(libraries ${${prefix}_LIBRARIES})
  endif()
  target_link_libraries(deps::${name} INTERFACE ${libraries} Threads::Threads)
endfunction()
add_dependency(absl ABSL)
add_dependency(compression COMPRESSION)
add_dependency(grpc GRPC)
add_dependency(re2 RE2)

add_library(deps::spdlog INTERFACE IMPORTED)
if(DRAFTD_STATIC)
  # Distributions ship neither spdlog nor fmt as an archive.
  target_compile_definitions(deps::spdlog INTERFACE FMT_HEADER_ONLY SPDLOG_FMT_EXTERNAL)
else()
  target_link_libraries(deps::spdlog INTERFACE spdlog::spdlog)
endif()
