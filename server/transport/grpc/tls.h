// The server's TLS settings, which follow their files as certificates are renewed.
#pragma once

#include <grpcpp/security/server_credentials.h>

#include <memory>

#include "absl/status/statusor.h"
#include "server/transport/grpc/server_options.h"

namespace draftd::transport {

// Without a certificate in the options, there is no TLS. With one, each new connection gets what
// the files hold at that moment. While they cannot be read or do not fit each other, as happens in
// the middle of a renewal, it gets the last that did. The result must outlive the server.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> TlsSettings(const ServerOptions& options);

}  // namespace draftd::transport
