#include "gateway/cluster/mirror.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <set>

namespace fairgate::cluster {
namespace {

using Json = nlohmann::json;

constexpr std::string_view api_version = "flowcontrol.apiserver.k8s.io/v1";

std::string name_of(const Json& object) { return object.at("metadata").at("name"); }

// It goes into a query as it is.
std::string version_of(const Json& object) {
  std::string version = object.at("metadata").at("resourceVersion");
  return config::is_alphanumeric(version) ? version : "";
}

}  // namespace

std::string Mirror::list_target() const {
  return fmt::format("/apis/{}/{}", api_version, resource_);
}

std::string Mirror::watch_target(std::chrono::seconds length) const {
  return fmt::format("{}?watch=true&allowWatchBookmarks=true&resourceVersion={}&timeoutSeconds={}",
                     list_target(), version_, length.count());
}

bool Mirror::take_list(std::string_view text, Flaws& flaws) {
  try {
    const Json list = Json::parse(text);
    std::set<std::string> names;
    for (const Json& object : list.at("items")) {
      names.insert(name_of(object));
      take_object(object, flaws);
    }
    std::erase_if(objects_, [&](const auto& entry) { return !names.contains(entry.first); });
    version_ = version_of(list);
    listed_ = true;
  } catch (const Json::exception&) {
    forget_version();
  }
  return !needs_list();
}

bool Mirror::take_event(std::string_view line, Flaws& flaws) {
  try {
    const Json event = Json::parse(line);
    const std::string type = event.at("type");
    const Json& object = event.at("object");
    if (type == "ADDED" || type == "MODIFIED") take_object(object, flaws);
    if (type == "DELETED") objects_.erase(name_of(object));
    version_ = type == "ERROR" ? "" : version_of(object);
  } catch (const Json::exception&) {
    forget_version();
  }
  return !needs_list();
}

// The items of a list do not say what they are.
void Mirror::take_object(Json object, Flaws& flaws) {
  object["apiVersion"] = api_version;
  object["kind"] = kind_;
  config::Diagnostics found;
  auto decoded = config::decode_apf_object(object.dump(), "", config::UnknownFields::ignore, found);
  if (decoded) objects_.insert_or_assign(name_of(object), std::move(*decoded));
  for (const config::Diagnostic& flaw : found) {
    if (flaw.severity != config::Severity::error) continue;
    flaws.push_back(fmt::format("{} {} is not applied: {}: {}", kind_,
                                config::quote(name_of(object)), flaw.field, flaw.problem));
  }
}

void Mirror::add_to(config::ApfObjects& objects) const {
  for (const auto& [name, object] : objects_) {
    if (const auto* schema = std::get_if<apf::FlowSchema>(&object)) {
      objects.schemas.push_back(*schema);
    } else {
      objects.levels.push_back(std::get<apf::PriorityLevel>(object));
    }
  }
}

}  // namespace fairgate::cluster
