// As much of Protobuf's wire format as steps need.
//
// The Python extension must build with nothing but a compiler, which rules out libprotobuf and
// protozero. Tests hold this to the generated classes.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace draftd::client::core {

static_assert(std::endian::native == std::endian::little, "columns are copied as they are");

enum class WireType : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

// Adds fields to the end of a message.
class WireWriter {
 public:
  explicit WireWriter(std::string& message) : message_(message) {}

  void Number(int field, uint64_t value) {
    Tag(field, WireType::kVarint);
    Varint(value);
  }
  void Fixed64(int field, uint64_t value) {
    Tag(field, WireType::kFixed64);
    message_.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }
  // A string, or a nested message.
  void Bytes(int field, std::string_view bytes) {
    Tag(field, WireType::kBytes);
    Varint(bytes.size());
    message_ += bytes;
  }
  // A repeated field of a fixed-width type.
  template <typename Values>
  void Column(int field, const Values& values) {
    const auto bytes = std::as_bytes(std::span(values));
    if (!bytes.empty()) Bytes(field, {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }

 private:
  void Tag(int field, WireType type) { Varint(field << 3 | static_cast<int>(type)); }
  void Varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) message_ += static_cast<char>(value | 0x80);
    message_ += static_cast<char>(value);
  }

  std::string& message_;
};

// Goes through the fields of a message, which may be any bytes at all.
class WireReader {
 public:
  explicit WireReader(std::string_view message) : rest_(message) {}

  // Moves to the next field. False at the end, and from the first that is malformed.
  bool Next() {
    if (rest_.empty() || !ok_) return false;
    const uint64_t tag = Varint();
    field_ = tag >> 3;
    number_ = 0;
    bytes_ = {};
    switch (static_cast<WireType>(tag & 7)) {
      case WireType::kVarint:
        number_ = Varint();
        return ok_;
      case WireType::kFixed64:
        return Take(8);
      case WireType::kBytes:
        return Take(Varint());
      case WireType::kFixed32:
        return Take(4);
    }
    return ok_ = false;
  }
  bool ok() const { return ok_; }
  // What follows the current field.
  std::string_view rest() const { return rest_; }

  // These describe the current field. One of another type reads as zero or empty.
  uint64_t field() const { return field_; }
  uint64_t number() const { return number_; }
  std::string_view bytes() const { return bytes_; }
  uint64_t fixed64() const {
    uint64_t value = 0;
    if (bytes_.size() == sizeof(value)) std::memcpy(&value, bytes_.data(), sizeof(value));
    return value;
  }
  template <typename T>
  void AppendTo(std::vector<T>& column) {
    ok_ &= bytes_.size() % sizeof(T) == 0;
    if (!ok_ || bytes_.empty()) return;
    const size_t had = column.size();
    column.resize(had + bytes_.size() / sizeof(T));
    std::memcpy(column.data() + had, bytes_.data(), bytes_.size());
  }

 private:
  uint64_t Varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<uint8_t>(rest_.front());
      rest_.remove_prefix(1);
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    ok_ = false;
    return 0;
  }
  bool Take(uint64_t size) {
    ok_ &= size <= rest_.size();
    bytes_ = rest_.substr(0, size);
    rest_.remove_prefix(bytes_.size());
    return ok_;
  }

  std::string_view rest_;
  bool ok_ = true;
  uint64_t field_ = 0;
  uint64_t number_ = 0;
  std::string_view bytes_;
};

// A reader at the last field with that number. If there is none, it reads as zero or empty.
inline WireReader FieldIn(std::string_view message, uint64_t field) {
  WireReader last("");
  for (WireReader in(message); in.Next();) {
    if (in.field() == field) last = in;
  }
  return last;
}

}  // namespace draftd::client::core
