# All the generated headers, for scripts/lint.
add_custom_target(draftd_generated)

# A library of ${root}/NAME.proto, for each further argument NAME. It has the messages if `kind` is
# cpp, and the stubs if it is grpc.
function(add_proto_library target kind root)
  add_library(${target} STATIC)
  foreach(name ${ARGN})
    set(generated ${CMAKE_CURRENT_BINARY_DIR}/${name}.pb)
    if(kind STREQUAL grpc)
      set(generated ${CMAKE_CURRENT_BINARY_DIR}/${name}.grpc.pb)
      # Files of messages cannot share a unit, since they define the same static names.
      set_source_files_properties(${generated}.cc PROPERTIES UNITY_GROUP stubs)
    endif()
    add_custom_command(
      OUTPUT ${generated}.h ${generated}.cc
      COMMAND ${PROTOC} -I ${root} --${kind}_out=. --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${name}.proto
      DEPENDS ${root}/${name}.proto)
    target_sources(${target} PRIVATE ${generated}.cc)
    target_sources(draftd_generated PRIVATE ${generated}.h)
  endforeach()
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
  target_link_libraries(${target} PUBLIC
    $<BUILD_INTERFACE:deps::grpc> $<INSTALL_INTERFACE:PkgConfig::draftd_deps>)
  target_compile_options(${target} PRIVATE -w)
endfunction()

# The stubs are slow to compile, and most of the server needs only the messages.
add_proto_library(draftd_messages cpp ${CMAKE_CURRENT_SOURCE_DIR} draftd/v1/draftd draftd/v1/mask)
add_proto_library(draftd_proto grpc ${CMAKE_CURRENT_SOURCE_DIR} draftd/v1/draftd draftd/v1/mask)
target_link_libraries(draftd_proto PUBLIC draftd_messages)
export_library(messages)
export_library(proto)
install(DIRECTORY draftd ${CMAKE_CURRENT_BINARY_DIR}/draftd TYPE INCLUDE
        FILES_MATCHING PATTERN fleet EXCLUDE PATTERN *.proto PATTERN *.h)

add_proto_library(draftd_fleet_proto cpp ${CMAKE_CURRENT_SOURCE_DIR} draftd/fleet/v1/fleet)

find_path(GRPC_PROTO_ROOT grpc/health/v1/health.proto PATHS /usr/share/grpc-proto REQUIRED)
add_proto_library(draftd_health_messages cpp ${GRPC_PROTO_ROOT} grpc/health/v1/health)
add_proto_library(draftd_health_proto grpc ${GRPC_PROTO_ROOT} grpc/health/v1/health)
target_link_libraries(draftd_health_proto PUBLIC draftd_health_messages)

add_library(draftd_corpus_file STATIC
  corpus_file/file.cc corpus_file/frames.cc corpus_file/lines.cc parsing/part_limit.cc)
target_link_libraries(draftd_corpus_file PUBLIC draftd_files draftd_messages)

add_library(draftd_lane STATIC lane/lane.cc)
target_include_directories(draftd_lane PRIVATE ${PROJECT_SOURCE_DIR})
