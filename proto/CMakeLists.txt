# A library of the messages and stubs of ${root}/NAME.proto, for each further argument NAME.
function(add_proto_library target root)
  add_library(${target} STATIC)
  foreach(name ${ARGN})
    set(generated ${CMAKE_CURRENT_BINARY_DIR}/${name})
    add_custom_command(
      OUTPUT ${generated}.pb.h ${generated}.pb.cc ${generated}.grpc.pb.h ${generated}.grpc.pb.cc
      COMMAND ${PROTOC} -I ${root} --cpp_out=. --grpc_out=.
              --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${name}.proto
      DEPENDS ${root}/${name}.proto)
    target_sources(${target} PRIVATE ${generated}.pb.cc ${generated}.grpc.pb.cc)
  endforeach()
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
  target_link_libraries(${target} PUBLIC
    $<BUILD_INTERFACE:deps::grpc> $<INSTALL_INTERFACE:PkgConfig::draftd_deps>)
  target_compile_options(${target} PRIVATE -w)
endfunction()

add_proto_library(draftd_proto ${CMAKE_CURRENT_SOURCE_DIR} draftd/v1/draftd draftd/v1/mask)
export_library(proto)
install(DIRECTORY draftd ${CMAKE_CURRENT_BINARY_DIR}/draftd TYPE INCLUDE
        FILES_MATCHING PATTERN fleet EXCLUDE PATTERN *.proto PATTERN *.h)

add_proto_library(draftd_fleet_proto ${CMAKE_CURRENT_SOURCE_DIR} draftd/fleet/v1/fleet)

find_path(GRPC_PROTO_ROOT grpc/health/v1/health.proto PATHS /usr/share/grpc-proto REQUIRED)
add_proto_library(draftd_health_proto ${GRPC_PROTO_ROOT} grpc/health/v1/health)

add_library(draftd_corpus_file STATIC
  corpus_file/file.cc corpus_file/frames.cc corpus_file/lines.cc parsing/part_limit.cc)
target_link_libraries(draftd_corpus_file PUBLIC draftd_files draftd_proto)

add_library(draftd_lane STATIC lane/lane.cc)
target_include_directories(draftd_lane PRIVATE ${PROJECT_SOURCE_DIR})
