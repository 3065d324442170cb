# All of the client that needs no library. The Python extension is built from this list too.
cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
add_library(draftd_client_core STATIC
  client.cc
  kalman_filter.cc
  lengths.cc
  prices.cc
  recent_drafts.cc
  head_passes.cc
  reply.cc
  requests.cc
  shadow.cc
  step_costs.cc
  step_message.cc
  ../relay/head_chains.cc
  ../relay/relay.cc
  ../transport/lane_transport.cc
  ${root}/base/private_socket.cc
  ${root}/proto/lane/lane.cc)
target_include_directories(draftd_client_core PUBLIC $<BUILD_INTERFACE:${root}>)
