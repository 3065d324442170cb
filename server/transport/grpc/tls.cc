#include "server/transport/grpc/tls.h"

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <openssl/ssl.h>

#include <mutex>
#include <string>
#include <utility>

#include "base/files.h"
#include "base/status_macros.h"

namespace draftd::transport {
namespace {

struct PemTexts {
  bool operator==(const PemTexts&) const = default;

  std::string certificate;
  std::string key;
  std::string client_ca;
};

absl::StatusOr<PemTexts> ReadPemTexts(const ServerOptions& options) {
  PemTexts texts;
  DRAFTD_ASSIGN_OR_RETURN(texts.certificate, ReadFile(options.tls_certificate));
  DRAFTD_ASSIGN_OR_RETURN(texts.key, ReadFile(options.tls_key));
  if (!options.tls_client_ca.empty()) {
    DRAFTD_ASSIGN_OR_RETURN(texts.client_ca, ReadFile(options.tls_client_ca));
  }
  return texts;
}

// gRPC would only log that it cannot use them, and then serve nobody.
bool FilesAreUsable(const ServerOptions& options) {
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> owner(SSL_CTX_new(TLS_server_method()),
                                                           SSL_CTX_free);
  SSL_CTX* const context = owner.get();
  if (context == nullptr) return false;
  // Otherwise an encrypted key asks the terminal for its password.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
  return SSL_CTX_use_certificate_chain_file(context, options.tls_certificate.c_str()) == 1 &&
         SSL_CTX_use_PrivateKey_file(context, options.tls_key.c_str(), SSL_FILETYPE_PEM) == 1 &&
         SSL_CTX_check_private_key(context) == 1 &&
         (options.tls_client_ca.empty() ||
          SSL_CTX_load_verify_locations(context, options.tls_client_ca.c_str(), nullptr) == 1);
}

// gRPC's C++ API can watch files too, but it is experimental, and refuses every connection while
// they are wrong. The C API keeps the last settings that worked.
class RenewedCredentials final : public grpc::ServerCredentials {
 public:
  RenewedCredentials(ServerOptions options, PemTexts texts)
      : options_(std::move(options)), texts_(std::move(texts)) {}

  // The services check callers themselves.
  void SetAuthMetadataProcessor(const std::shared_ptr<grpc::AuthMetadataProcessor>&) override {}

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    const auto fetch = [](void* self, grpc_ssl_server_certificate_config** config) {
      return static_cast<RenewedCredentials*>(self)->Fetch(*config);
    };
    const std::unique_ptr<grpc_server_credentials, void (*)(grpc_server_credentials*)> credentials(
        grpc_ssl_server_credentials_create_with_options(
            grpc_ssl_server_credentials_create_options_using_config_fetcher(
                options_.tls_client_ca.empty()
                    ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                    : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY,
                fetch, this)),
        grpc_server_credentials_release);
    return grpc_server_add_http2_port(server, address.c_str(), credentials.get());
  }

  // gRPC calls this when the port is added, and before each handshake.
  grpc_ssl_certificate_config_reload_status Fetch(grpc_ssl_server_certificate_config*& config) {
    const std::lock_guard lock(mutex_);
    if (std::exchange(fetched_, true)) {
      absl::StatusOr<PemTexts> now = ReadPemTexts(options_);
      if (!now.ok() || *now == texts_) return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
      texts_ = *std::move(now);
    }
    const grpc_ssl_pem_key_cert_pair pair = {texts_.key.c_str(), texts_.certificate.c_str()};
    // gRPC insists on roots even when it asks clients for no certificate, and then never uses them.
    const std::string& roots =
        options_.tls_client_ca.empty() ? texts_.certificate : texts_.client_ca;
    config = grpc_ssl_server_certificate_config_create(roots.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  const ServerOptions options_;
  std::mutex mutex_;
  PemTexts texts_;
  bool fetched_ = false;
};

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> TlsSettings(const ServerOptions& options) {
  if (options.tls_certificate.empty()) return grpc::InsecureServerCredentials();
  DRAFTD_ASSIGN_OR_RETURN(PemTexts texts, ReadPemTexts(options));
  if (!FilesAreUsable(options)) {
    return absl::InvalidArgumentError("cannot use the TLS certificate, its key or the clients' CA");
  }
  return std::make_shared<RenewedCredentials>(options, std::move(texts));
}

}  // namespace draftd::transport
