#include "server/fleet/nats.h"

#include <nats/nats.h>

#include <cstdlib>
#include <list>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/catching.h"
#include "base/files.h"
#include "base/mutex.h"
#include "base/random_id.h"
#include "base/status_macros.h"

namespace draftd::fleet {

template <auto Destroy>
struct Destroyer {
  void operator()(auto* object) const { Destroy(object); }
};

namespace {

constexpr int64_t kTimeoutMilliseconds = 2000;

using OwnedMessage = std::unique_ptr<natsMsg, Destroyer<natsMsg_Destroy>>;

absl::Status Check(natsStatus status) {
  if (status == NATS_OK) return absl::OkStatus();
  // The client's longer text could hold a URL with its password, unless it is about TLS or a file.
  const bool detailed = status == NATS_SSL_ERROR || status == NATS_INVALID_ARG;
  return absl::UnavailableError(detailed ? nats_GetLastError(nullptr) : natsStatus_GetText(status));
}

NatsMessage Copy(natsMsg* message) {
  const auto header = [&](const char* name) {
    const char* value = nullptr;
    return natsMsgHeader_Get(message, name, &value) == NATS_OK ? value : "";
  };
  return {natsMsg_GetSubject(message),
          std::string(absl::NullSafeStringView(natsMsg_GetReply(message))),
          std::string(natsMsg_GetData(message), natsMsg_GetDataLength(message)),
          header("Status"),
          header("Nats-Sequence"),
          header("Nats-Last-Sequence")};
}

absl::Status SetCredentials(const Options& options, natsOptions* nats) {
  const bool tls = !options.tls_ca.empty() || !options.tls_certificate.empty() ||
                   absl::StartsWith(options.urls.front(), "tls://");
  if (tls) DRAFTD_RETURN_IF_ERROR(Check(natsOptions_SetSecure(nats, true)));
  if (!options.tls_ca.empty()) {
    DRAFTD_RETURN_IF_ERROR(
        Check(natsOptions_LoadCATrustedCertificates(nats, options.tls_ca.c_str())));
  }
  if (!options.tls_certificate.empty()) {
    DRAFTD_RETURN_IF_ERROR(Check(natsOptions_LoadCertificatesChain(
        nats, options.tls_certificate.c_str(), options.tls_key.c_str())));
  }
  if (!options.credentials.empty()) {
    DRAFTD_RETURN_IF_ERROR(
        Check(natsOptions_SetUserCredentialsFromFiles(nats, options.credentials.c_str(), nullptr)));
  }
  if (options.token_file.empty()) return absl::OkStatus();
  DRAFTD_ASSIGN_OR_RETURN(const std::string file, ReadFile(options.token_file));
  const std::string token(absl::StripAsciiWhitespace(absl::StripPrefix(file, "\xEF\xBB\xBF")));
  return Check(natsOptions_SetToken(nats, token.c_str()));
}

}  // namespace

// Subscriptions that have ended, and cannot be freed yet. The thread that reads the connection may
// be handing one a message, and the client's 3.4, which Debian has, then crashes. That thread is
// known to be past them once a later request has been answered, or the connection is closed.
class Nats::Ended {
 public:
  using List = std::list<std::unique_ptr<natsSubscription, Destroyer<natsSubscription_Destroy>>>;

  void Add(List more) {
    const MutexLock lock(mutex_);
    list_.splice(list_.end(), more);
  }
  List Take() {
    const MutexLock lock(mutex_);
    return std::exchange(list_, {});
  }

 private:
  Mutex mutex_;
  List list_ ABSL_GUARDED_BY(mutex_);
};

void Nats::Unsubscribe::operator()(natsSubscription* subscription) const {
  natsSubscription_Unsubscribe(subscription);  // It fails only if the connection has ended it.
  Ended::List one;
  one.emplace_back(subscription);
  ended->Add(std::move(one));
}

Nats::Nats(natsConnection* connection)
    : connection_(connection), ended_(std::make_shared<Ended>()) {}

absl::StatusOr<std::unique_ptr<Nats>> Nats::Connect(const Options& options,
                                                    const std::vector<std::string>& urls) {
  natsOptions* nats = nullptr;
  DRAFTD_RETURN_IF_ERROR(Check(natsOptions_Create(&nats)));
  const std::unique_ptr<natsOptions, Destroyer<natsOptions_Destroy>> owner(nats);
  std::vector<const char*> servers;
  servers.reserve(urls.size());
  for (const std::string& url : urls) servers.push_back(url.c_str());
  const auto say_nothing = [](natsConnection*, natsSubscription*, natsStatus, void*) {};
  for (const natsStatus status : {
           natsOptions_SetServers(nats, servers.data(), static_cast<int>(servers.size())),
           natsOptions_SetName(nats, "draftd"),
           natsOptions_SetAllowReconnect(nats, false),
           natsOptions_SetTimeout(nats, kTimeoutMilliseconds),
           natsOptions_SetWriteDeadline(nats, kTimeoutMilliseconds),
           natsOptions_SetPingInterval(nats, kTimeoutMilliseconds),
           natsOptions_SetSendAsap(nats, true),
           // Otherwise each corpus's subscription would have a thread.
           natsOptions_UseGlobalMessageDelivery(nats, true),
           natsOptions_SetErrorHandler(nats, say_nothing, nullptr),
       }) {
    DRAFTD_RETURN_IF_ERROR(Check(status));
  }
  DRAFTD_RETURN_IF_ERROR(SetCredentials(options, nats));
  natsConnection* connection = nullptr;
  DRAFTD_RETURN_IF_ERROR(Check(natsConnection_Connect(&connection, nats)));
  return std::unique_ptr<Nats>(new Nats(connection));
}

Nats::~Nats() { natsConnection_Destroy(connection_); }

bool Nats::connected() const {
  return natsConnection_Status(connection_) == NATS_CONN_STATUS_CONNECTED;
}

std::vector<std::string> Nats::DiscoveredUrls() const {
  char** servers = nullptr;
  int count = 0;
  if (natsConnection_GetDiscoveredServers(connection_, &servers, &count) != NATS_OK) return {};
  std::vector<std::string> urls(servers, servers + count);
  for (int i = 0; i < count; ++i) std::free(servers[i]);
  std::free(servers);
  return urls;
}

absl::StatusOr<std::string> Nats::Request(const std::string& subject, absl::string_view data,
                                          const Header& header) const {
  natsMsg* request = nullptr;
  DRAFTD_RETURN_IF_ERROR(Check(natsMsg_Create(&request, subject.c_str(), nullptr, data.data(),
                                              static_cast<int>(data.size()))));
  const OwnedMessage owner(request);
  if (const auto& [name, value] = header; !name.empty()) {
    DRAFTD_RETURN_IF_ERROR(Check(natsMsgHeader_Set(request, name.c_str(), value.c_str())));
  }
  natsMsg* reply = nullptr;
  Ended::List ended_before = ended_->Take();
  const absl::Status status =
      Check(natsConnection_RequestMsg(&reply, connection_, request, kTimeoutMilliseconds));
  if (status.ok()) return Copy(OwnedMessage(reply).get()).data;
  ended_->Add(std::move(ended_before));
  return status;
}

absl::Status Nats::RequestMany(const std::string& subject, absl::string_view data,
                               const std::function<bool(NatsMessage)>& take) const {
  const std::string inbox = absl::StrCat("_INBOX.", absl::Hex(RandomId()));
  natsSubscription* replies = nullptr;
  DRAFTD_RETURN_IF_ERROR(Check(natsConnection_SubscribeSync(&replies, connection_, inbox.c_str())));
  const Subscription owner(replies, {ended_});
  DRAFTD_RETURN_IF_ERROR(Check(natsConnection_PublishRequest(
      connection_, subject.c_str(), inbox.c_str(), data.data(), static_cast<int>(data.size()))));
  natsMsg* reply = nullptr;
  do {
    DRAFTD_RETURN_IF_ERROR(Check(natsSubscription_NextMsg(&reply, replies, kTimeoutMilliseconds)));
  } while (take(Copy(OwnedMessage(reply).get())));
  return absl::OkStatus();
}

absl::StatusOr<Nats::Subscription> Nats::Subscribe(const std::string& subject,
                                                   Handler handler) const {
  const auto deliver = [](natsConnection*, natsSubscription*, natsMsg* message, void* closure) {
    const OwnedMessage owner(message);
    // A message that is lost here is fetched later, like any other that did not come.
    Catching([&] { (*static_cast<Handler*>(closure))(Copy(message)); }).IgnoreError();
  };
  auto closure = std::make_unique<Handler>(std::move(handler));
  natsSubscription* subscription = nullptr;
  DRAFTD_RETURN_IF_ERROR(Check(natsConnection_Subscribe(&subscription, connection_, subject.c_str(),
                                                        deliver, closure.get())));
  // The client calls this after the last message.
  const auto release = [](void* owned) { delete static_cast<Handler*>(owned); };
  Subscription owner(subscription, {ended_});
  DRAFTD_RETURN_IF_ERROR(
      Check(natsSubscription_SetOnCompleteCB(subscription, release, closure.release())));
  return owner;
}

}  // namespace draftd::fleet
