// A view of a repeated Protobuf field.
#pragma once

#include <google/protobuf/repeated_field.h>

#include <span>

namespace draftd {

// Borrows a repeated field's values.
template <typename T>
std::span<const T> Column(const google::protobuf::RepeatedField<T>& field) {
  return {field.data(), static_cast<size_t>(field.size())};
}

}  // namespace draftd
