// A fixture that runs each test on every back end, and helpers for statuses.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "kernels/backend/backend.h"

#define ASSERT_OK(status) ASSERT_EQ((status), absl::OkStatus())
#define EXPECT_OK(status) EXPECT_EQ((status), absl::OkStatus())

#define ON_BACKENDS(Suite, ...)                                             \
  INSTANTIATE_TEST_SUITE_P(Backends, Suite, ::testing::Values(__VA_ARGS__), \
                           [](const auto& test) { return std::string(test.param); })
#define ON_EVERY_BACKEND(Suite) ON_BACKENDS(Suite, "cpu", "cuda")
#define ON_THE_GPU(Suite) ON_BACKENDS(Suite, "cuda")

namespace draftd::test {

using Tokens = std::vector<Token>;

// Matches a status by its code and a part of its message.
inline auto StatusIs(absl::StatusCode code, const std::string& text) {
  return ::testing::AllOf(
      ::testing::Property(&absl::Status::code, code),
      ::testing::ResultOf([](const absl::Status& status) { return std::string(status.message()); },
                          ::testing::HasSubstr(text)));
}

// Without a GPU the "cuda" tests are skipped; or they fail, if DRAFTD_REQUIRE_GPU is set.
class BackendTest : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    const absl::Status usable = ChooseBackend(GetParam()).status();
    if (usable.ok()) return;
    ASSERT_EQ(std::getenv("DRAFTD_REQUIRE_GPU"), nullptr) << usable;
    GTEST_SKIP() << usable.message();
  }

  static std::unique_ptr<Backend> NewBackend() { return ChooseBackend(GetParam()).value().backend; }
};

}  // namespace draftd::test
