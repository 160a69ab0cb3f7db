#include "apf/request.hpp"

namespace fairgate::apf {
namespace {

std::string_view first_group(const Request& request, std::string_view prefix) {
  std::string_view first;
  for (const std::string& group : request.groups) {
    if (group.starts_with(prefix) && (first.empty() || group < first)) first = group;
  }
  return first;
}

}  // namespace

void append_value(const Dimension& dimension, const Request& request, std::string& out) {
  switch (dimension.kind) {
    case Dimension::Kind::user:
      out += request.user;
      if (request.anonymous() && !request.address.empty()) out.append("@").append(request.address);
      break;
    case Dimension::Kind::group:
      out += first_group(request, dimension.argument);
      break;
    case Dimension::Kind::namespace_name:
      out += request.namespace_name;
      break;
    case Dimension::Kind::model:
      out += request.model;
      break;
    case Dimension::Kind::address:
      out += request.address;
      break;
    case Dimension::Kind::header:
      out += request.header(dimension.argument).value_or("");
      break;
  }
}

bool matches_pattern(std::string_view pattern, std::string_view text) {
  if (!pattern.ends_with('*')) return text == pattern;
  pattern.remove_suffix(1);
  return text.starts_with(pattern);
}

}  // namespace fairgate::apf
