#include "client/draftctl/report.h"

#include <algorithm>
#include <iostream>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/escape.h"

namespace draftd::ctl {
namespace {

using Table = std::vector<std::vector<std::string>>;

std::string ScalarText(const Report& value) {
  if (value.is_null()) return "-";
  if (value.is_binary()) return {value.get_binary().begin(), value.get_binary().end()};
  if (value.is_string()) return Escaped(value.get<std::string>());
  return value.is_number_float() ? absl::StrFormat("%.3f", value.get<double>()) : value.dump();
}

std::string Text(const Report& value) {
  if (!value.is_array()) return ScalarText(value);
  if (value.empty()) return "none";
  return absl::StrJoin(value, " ",
                       [](std::string* out, const Report& item) { *out += ScalarText(item); });
}

std::string Label(std::string key) {
  std::ranges::replace(key, '_', ' ');
  return key;
}

void PrintTable(const Table& table, const char* indent) {
  std::vector<size_t> widths;
  for (const auto& row : table) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : table) {
    std::string line = indent;
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppendFormat(&line, "%-*s", widths[i] + 2, row[i]);
    }
    std::cout << absl::StripTrailingAsciiWhitespace(line) << '\n';
  }
}

bool IsBlock(const Report& value) {
  return value.is_object() || (value.is_array() && !value.empty() && value.front().is_object());
}

Table Pairs(const Report& object) {
  Table table;
  for (const auto& item : object.items()) {
    if (!IsBlock(item.value())) table.push_back({Label(item.key()), Text(item.value())});
  }
  return table;
}

Table Rows(const Report& objects) {
  Table table(1);
  for (const auto& item : objects.front().items()) table.front().push_back(Label(item.key()));
  for (const Report& object : objects) {
    auto& row = table.emplace_back();
    for (const Report& value : object) row.push_back(Text(value));
  }
  return table;
}

std::string WithoutPrefix(const std::string& name) {
  return absl::AsciiStrToLower(name.substr(name.find('_') + 1));
}

}  // namespace

void Print(const Report& report, bool as_json) {
  if (as_json) {
    std::cout << report.dump(-1, ' ', /*ensure_ascii=*/true, Report::error_handler_t::replace)
              << '\n';
    return;
  }
  PrintTable(Pairs(report), "");
  for (const auto& item : report.items()) {
    if (!IsBlock(item.value())) continue;
    std::cout << Label(item.key()) << '\n';
    PrintTable(item.value().is_object() ? Pairs(item.value()) : Rows(item.value()), "  ");
  }
}

Report Verbatim(const std::string& text) { return Report::binary({text.begin(), text.end()}); }

Report Fields(const google::protobuf::Message& message) {
  using Field = google::protobuf::FieldDescriptor;
  const google::protobuf::Reflection& values = *message.GetReflection();
  Report report;
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const Field* field = message.GetDescriptor()->field(i);
    const Field::CppType type = field->cpp_type();
    if (field->is_repeated() || type == Field::CPPTYPE_MESSAGE) continue;
    Report& value = report[field->name()];
    if (type == Field::CPPTYPE_BOOL) value = values.GetBool(message, field);
    if (type == Field::CPPTYPE_INT32) value = values.GetInt32(message, field);
    if (type == Field::CPPTYPE_INT64) value = values.GetInt64(message, field);
    if (type == Field::CPPTYPE_UINT32) value = values.GetUInt32(message, field);
    if (type == Field::CPPTYPE_UINT64) value = values.GetUInt64(message, field);
    if (type == Field::CPPTYPE_FLOAT) value = values.GetFloat(message, field);
    if (type == Field::CPPTYPE_DOUBLE) value = values.GetDouble(message, field);
    if (type == Field::CPPTYPE_STRING) value = values.GetString(message, field);
    if (type == Field::CPPTYPE_ENUM) value = WithoutPrefix(values.GetEnum(message, field)->name());
  }
  return report;
}

std::string Name(v1::Policy policy) { return WithoutPrefix(v1::Policy_Name(policy)); }
std::string Name(v1::Source source) { return WithoutPrefix(v1::Source_Name(source)); }

}  // namespace draftd::ctl
