#include "simulate/precedents.hpp"

#include <boost/container_hash/hash.hpp>

#include <array>

namespace fairgate::simulate {
namespace {

// With the caller, and without.
std::array<std::size_t, 2> kinds_of(const apf::Request& request) {
  std::size_t kind = 0;
  for (const std::string_view part :
       {request.verb, request.api_group, request.is_resource ? request.resource : request.path,
        request.subresource, request.model}) {
    boost::hash_combine(kind, part);
  }
  std::size_t own = kind;
  boost::hash_combine(own, request.user);
  return {own, kind};
}

// A moving average.
void approach(auto& average, auto latest) { average = (average * 3 + latest) / 4; }

}  // namespace

void Precedents::learn(const apf::Request& request, const Work& work) {
  for (const std::size_t kind : kinds_of(request)) {
    Work* usual = by_kind_.find(kind);
    if (usual == nullptr) usual = &by_kind_.put(kind, work);
    approach(usual->time, work.time);
    approach(usual->reply_bytes, work.reply_bytes);
    approach(usual->tokens.input, work.tokens.input);
    approach(usual->tokens.cached_input, work.tokens.cached_input);
    approach(usual->tokens.output, work.tokens.output);
  }
}

std::optional<Work> Precedents::recall(const apf::Request& request) {
  for (const std::size_t kind : kinds_of(request)) {
    if (const Work* usual = by_kind_.find(kind)) return *usual;
  }
  return std::nullopt;
}

std::string Precedents::model_of(const Request& request) {
  if (request.model.empty() && request.work) return "";
  std::size_t key = boost::hash_value(request.caller.user);
  boost::hash_combine(key, request.target);
  if (request.model.empty()) {
    const std::string* last = models_.find(key);
    return last != nullptr ? *last : "";
  }
  models_.put(key, request.model.substr(0, max_model_bytes));
  return request.model;
}

}  // namespace fairgate::simulate
