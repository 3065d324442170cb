#pragma once

#include "base/grpc_status.h"
#include "server/rpc/credentials.h"

// Starts every handler: declares `caller`, or returns UNAUTHENTICATED.
#define DRAFTD_AUTHENTICATE(caller, credentials, context)     \
  const auto identified = (credentials).Identify(*(context)); \
  if (!identified.ok()) return ToGrpc(identified.status());   \
  [[maybe_unused]] const Caller& caller = **identified
