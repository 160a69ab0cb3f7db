#include "gateway/inference/catalog.hpp"

#include <nlohmann/json.hpp>

#include <set>

#include "gateway/policy/inference/routes.hpp"
#include "gateway/upstream/fetch.hpp"

namespace fairgate::inference {
namespace {

using Json = nlohmann::json;

constexpr Duration patience = std::chrono::seconds{5};
constexpr int max_depth = 32;

Json parse(const std::string& text) {
  const auto shallow = [](int depth, Json::parse_event_t, Json&) { return depth <= max_depth; };
  return Json::parse(text, shallow, false);
}

// A key that the gateway has not checked is the servers' to judge.
upstream::FetchRequest question(const gateway::Snapshot& snapshot, const gateway::Backend& backend,
                                const http::Head& request) {
  upstream::FetchRequest fetch{
      .target = "/v1/models", .timeout = patience, .max_reply_bytes = 8 * config::mebibyte};
  if (!backend.authorization.empty()) {
    fetch.fields.emplace_back("Authorization", backend.authorization);
  } else if (!snapshot.identifier.checks_keys()) {
    for (const http::Name name : {http::Name::authorization, http::Name::x_api_key}) {
      if (const http::Field* key = request.find(name))
        fetch.fields.emplace_back(key->name, key->value);
    }
  }
  return fetch;
}

}  // namespace

class Catalog {
 public:
  struct Source {
    const policy::Backend* backend;
    std::string list;
  };

  void on_answer(std::size_t source, upstream::Fetched answer) {
    if (answer.head && answer.head->status == 200) sources[source].list = std::move(answer.body);
    if (++answers_ == sources.size()) done(merged());
  }

  std::vector<Source> sources;
  std::function<void(std::optional<std::string>)> done;

 private:
  // A model is listed by the first backend that has it and is sent its requests.
  [[nodiscard]] std::optional<std::string> merged() const {
    Json models;
    std::set<std::string> names;
    for (const Source& source : sources) {
      const Json list = parse(source.list);
      if (!list.contains("data") || !list["data"].is_array()) continue;
      if (models.is_null()) models = Json::array();
      for (const Json& model : list["data"]) {
        if (!model.contains("id") || !model["id"].is_string()) continue;
        const std::string name = model["id"];
        if (source.backend->serves_model(name) && names.insert(name).second) models += model;
      }
    }
    if (models.is_null()) return std::nullopt;
    return Json{{"object", "list"}, {"data", models}, {"has_more", false}}.dump();
  }

  std::size_t answers_ = 0;
};

std::shared_ptr<Catalog> list_models(gateway::Worker& worker, const gateway::Snapshot& snapshot,
                                     const http::Head& request, const policy::Call& call,
                                     std::function<void(std::optional<std::string>)> done) {
  if (call.route == nullptr || call.route->kind != policy::Route::Kind::model_list ||
      request.method != "GET") {
    return nullptr;
  }
  const auto catalog = std::make_shared<Catalog>();
  catalog->done = std::move(done);
  const auto backends = snapshot.policy.model_backends(http::host_of(request.authority));
  if (backends.size() < 2) return nullptr;

  for (const policy::Backend* each : backends) {
    const gateway::Backend& backend = snapshot.backends[each->index];
    const auto contacts = backend.state->fleet.contacts();
    if (contacts.empty()) continue;
    upstream::fetch(worker.pool, contacts.front().endpoint, snapshot.gateway().timeouts,
                    question(snapshot, backend, request),
                    [weak = std::weak_ptr{catalog},
                     source = catalog->sources.size()](upstream::Fetched answer) {
                      if (const auto alive = weak.lock())
                        alive->on_answer(source, std::move(answer));
                    });
    catalog->sources.push_back({each});
  }
  return catalog->sources.empty() ? nullptr : catalog;
}

}  // namespace fairgate::inference
