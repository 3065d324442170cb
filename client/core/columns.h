// The two kinds of column that the core's messages are made of.
#pragma once

#include <span>
#include <vector>

namespace draftd::client::core {

template <typename T>
using OwnedColumn = std::vector<T>;

template <typename T>
using BorrowedColumn = std::span<const T>;

}  // namespace draftd::client::core
