// A transport that moves from gRPC to a lane, where the daemon is on this host and grants one.
#pragma once

#include <memory>
#include <string_view>

#include "client/core/transport.h"

namespace draftd::client {

// `choice` is a value of DRAFTD_TRANSPORT. With "grpc" this is `stream` itself. With "auto", or
// none, it asks for a lane. With "lane" it also fails if it gets none; and with any other it always
// fails. `address` is the daemon's, as `stream` has it.
std::unique_ptr<core::Transport> ChooseTransport(std::string_view choice, std::string_view address,
                                                 std::unique_ptr<core::Transport> stream);

}  // namespace draftd::client
