#include "gateway/policy/kubernetes/replies.hpp"

#include <algorithm>

namespace fairgate::policy {

void BodySize::add(std::string_view data) {
  passed_ += data.size();
  for (const char byte : data.substr(data.size() - std::min<std::size_t>(4, data.size()))) {
    last_four_ = last_four_ >> 8U | std::uint32_t{static_cast<unsigned char>(byte)} << 24U;
  }
}

std::uint64_t BodySize::bytes(bool whole) const {
  return gzipped_ && whole ? std::max<std::uint64_t>(last_four_, passed_) : passed_;
}

EventFraming::EventFraming(const apf::Headers& reply) {
  if (reply.find("content-encoding")) return;
  const std::string_view type = reply.find("content-type").value_or("");
  if (type.starts_with("application/json")) kind_ = Kind::lines;
  if (type.starts_with("application/vnd.kubernetes.protobuf")) kind_ = Kind::lengths;
}

std::size_t EventFraming::feed(std::string_view data) {
  if (kind_ == Kind::opaque) return data.size();
  if (kind_ == Kind::lines) return data.rfind('\n') + 1;

  std::size_t last_end = 0;
  for (std::size_t at = 0; at < data.size();) {
    if (length_bytes_ < 4) {
      left_ = left_ << 8U | static_cast<unsigned char>(data[at++]);
      ++length_bytes_;
    } else {
      const std::size_t taken = std::min<std::size_t>(left_, data.size() - at);
      left_ -= static_cast<std::uint32_t>(taken);
      at += taken;
    }
    if (length_bytes_ == 4 && left_ == 0) {
      length_bytes_ = 0;
      last_end = at;
    }
  }
  return last_end;
}

bool ends_replay(std::string_view events) {
  return events.find("k8s.io/initial-events-end") != std::string_view::npos;
}

// The words are those of k8s.io/apiserver's admission plugins and of its authorization filter.
std::optional<Refuser> refuser_of(const apf::Request& request, int status,
                                  std::string_view status_text) {
  const auto says = [&](std::string_view words) {
    return status_text.find(words) != std::string_view::npos;
  };
  if (status == 429) return Refuser::throttle;
  if (request.read_only()) return std::nullopt;
  if (says("admission webhook ") || says("ValidatingAdmissionPolicy ")) return Refuser::admission;
  if (status != 403) return std::nullopt;
  if (says("exceeded quota: ") || says("failed quota: ")) return Refuser::quota;
  const bool by_authorizer = says("User ") || says("is attempting to grant RBAC permissions");
  return says(" is forbidden: ") && !by_authorizer ? std::optional{Refuser::admission}
                                                   : std::nullopt;
}

}  // namespace fairgate::policy
