// A command's result, which is printed as JSON or for a person to read.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "draftd/v1/draftd.pb.h"

namespace draftd::ctl {

using Report = nlohmann::ordered_json;

// For a person: a line for each key, an indented block for an object, and a table for an array of
// objects. Control characters in strings are escaped either way.
void Print(const Report& report, bool as_json);

// A value that a person is shown as it is. The caller has escaped it. It is not for JSON.
Report Verbatim(const std::string& text);

// The message's numbers, strings and enums, each under its field's name and in the schema's order.
Report Fields(const google::protobuf::Message& message);

// "ngram" for POLICY_NGRAM, and so on.
std::string Name(v1::Policy policy);
std::string Name(v1::Source source);

}  // namespace draftd::ctl
