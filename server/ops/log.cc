#include "server/ops/log.h"

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/escape.h"

namespace draftd::ops {
namespace {

// The message as a JSON string.
class QuotedMessage final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& line, const std::tm& /*time*/,
              spdlog::memory_buf_t& out) override {
    out.append(nlohmann::json(std::string(line.payload.begin(), line.payload.end()))
                   .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  }
  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<QuotedMessage>();
  }
};

// A bad handshake or a string that is not UTF-8 makes these libraries log, and quote the caller.
void LogFromLibrary(const char* library, absl::string_view message) {
  static LimitedLog log;
  log.Warn([&] { return absl::StrCat(library, ": ", Escaped(message)); });
}

}  // namespace

void StartLog(LogFormat format) {
  spdlog::set_default_logger(spdlog::stderr_color_mt("draftd"));
  if (format == LogFormat::kJson) {
    auto json = std::make_unique<spdlog::pattern_formatter>(spdlog::pattern_time_type::utc);
    json->add_flag<QuotedMessage>('*').set_pattern(
        R"({"time":"%Y-%m-%dT%H:%M:%S.%fZ","level":"%l","message":%*})");
    spdlog::set_formatter(std::move(json));
  }
  gpr_set_log_function([](gpr_log_func_args* line) { LogFromLibrary("gRPC", line->message); });
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel, const char*, int, const std::string& text) {
        LogFromLibrary("Protobuf", text);
      });
}

void LimitedLog::Warn(absl::FunctionRef<std::string()> message, Clock::time_point now) {
  int64_t left_out = 0;
  {
    const MutexLock lock(mutex_);
    if (now >= period_end_) {
      period_end_ = now + kPeriod;
      lines_ = 0;
    }
    if (lines_ == kLines) {
      ++left_out_;
      return;
    }
    ++lines_;
    left_out = std::exchange(left_out_, 0);
  }
  spdlog::warn("{}{}", message(),
               left_out == 0 ? "" : absl::StrCat(" (", left_out, " before this were not logged)"));
}

}  // namespace draftd::ops
