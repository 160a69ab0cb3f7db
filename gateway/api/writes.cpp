#include "gateway/api/writes.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "gateway/policy/text.hpp"

namespace fairgate::api {
namespace {

using nlohmann::json;

constexpr int max_depth = 32;
constexpr std::size_t max_operations = 1000;
constexpr std::size_t max_warnings = 16;

Failure unsupported_type(std::string message) {
  return {415, "UnsupportedMediaType", std::move(message)};
}

Failure too_large(std::string message) {
  return {413, "RequestEntityTooLarge", std::move(message)};
}

std::string media_type(const Request& request) {
  std::string_view rest = request.content_type;
  return config::lower(trim(take_until(rest, ';')));
}

json parse_json(const std::string& text) {
  return json::parse(text, [](int depth, json::parse_event_t, json&) {
    if (depth > max_depth) throw bad_request("the body is nested too deeply");
    return true;
  });
}

json parse_object(const Request& request) {
  if (!config::contains(config::Words{"", "application/json", "application/yaml"},
                        media_type(request))) {
    throw unsupported_type("send the body as application/json or application/yaml");
  }
  config::Diagnostics found;
  const auto documents = config::parse_documents("", request.body, found);
  if (!found.empty()) {
    throw bad_request(fmt::format("line {} of the body: {}", found[0].line, found[0].problem));
  }
  if (documents.size() != 1 || !documents[0].value->is_object()) {
    throw bad_request("the body must be exactly one object");
  }
  return *documents[0].value;
}

// nlohmann asserts, where it should throw, if a value is added below a scalar.
void apply_operation(json& target, json operation) {
  const auto run = [&target](const json& step) { target.patch_inplace(json::array({step})); };
  const std::string verb = operation.at("op");
  if (verb == "copy" || verb == "move") {
    const std::string from = operation.at("from");
    operation["value"] = target.at(json::json_pointer{from});
    if (verb == "move") run({{"op", "remove"}, {"path", from}});
    operation["op"] = "add";
  }
  const json::json_pointer path{operation.at("path").get<std::string>()};
  if (!path.empty() && !target.at(path.parent_pointer()).is_structured()) {
    throw bad_request(config::quote(path.to_string()) + " is not inside a mapping or a list");
  }
  run(operation);
}

// Roughly the bytes of its text.
std::size_t weigh(const json& value, int depth = 0) {
  if (depth > max_depth) throw bad_request("the patch nests values too deeply");
  if (value.is_string()) return 1 + value.get_ref<const std::string&>().size();
  std::size_t bytes = 1;
  if (value.is_primitive()) return bytes;
  for (auto item = value.begin(); item != value.end(); ++item) {
    bytes += (value.is_object() ? item.key().size() : 0) + weigh(*item, depth + 1);
  }
  return bytes;
}

// RFC 6902. Each copy may double the object, so its size is checked at every step.
void apply_json_patch(json& target, const json& patch) {
  if (!patch.is_array()) throw bad_request("a JSON patch is a list of operations");
  if (patch.size() > max_operations) {
    throw too_large(fmt::format("a JSON patch may have at most {} operations", max_operations));
  }
  for (std::size_t i = 0; i < patch.size(); ++i) {
    try {
      apply_operation(target, patch[i]);
    } catch (const json::exception& error) {
      throw Failure{422, "Invalid",
                    fmt::format("operation {} of the patch failed: {}", i + 1, error.what())};
    }
    if (weigh(target) > 2 * max_object_bytes)
      throw too_large("the patch makes the object too large");
  }
}

// Every list that a writer owns here is replaced whole, so a strategic merge patch is a merge patch
// (RFC 7386) once its directives for mappings are carried out.
void apply_directives(json& target, json& patch) {
  if (!patch.is_object()) return;
  const std::string directive = text_at(patch, "/$patch");
  if (!directive.empty() && directive != "replace" && directive != "delete") {
    throw bad_request("$patch must be replace or delete");
  }
  if (!directive.empty() || !target.is_object()) target = json::object();
  if (directive == "delete") patch = json::object();
  if (const json& kept = value_at(patch, "/$retainKeys"); kept.is_array()) {
    std::erase_if(target.get_ref<json::object_t&>(),
                  [&](const auto& member) { return !config::contains(kept, json(member.first)); });
  }
  std::erase_if(patch.get_ref<json::object_t&>(), [](const auto& member) {
    std::string_view key = member.first;
    return config::contains(
        config::Words{"$patch", "$retainKeys", "$setElementOrder", "$deleteFromPrimitiveList"},
        take_until(key, '/'));
  });
  for (const auto& member : patch.items()) apply_directives(target[member.key()], member.value());
}

json patched(const Object& object, const Request& request) {
  const std::string type = media_type(request);
  json target = json::parse(to_json(object));
  if (type == "application/json-patch+json") {
    apply_json_patch(target, parse_json(request.body));
  } else {
    const bool strategic = type == "application/strategic-merge-patch+json";
    if (!strategic && type != "application/merge-patch+json") {
      throw unsupported_type("send a JSON patch, a merge patch or a strategic merge patch");
    }
    json patch = parse_json(request.body);
    if (strategic) apply_directives(target, patch);
    target.merge_patch(patch);
  }
  if (!target.is_object()) throw bad_request("the patch does not leave an object");
  return target;
}

class Write {
 public:
  Write(const Table& table, const Request& request, const Moment& moment)
      : table_{table}, request_{request}, moment_{moment}, key_{request.key} {}

  Reply run(Table& result) {
    if (const std::string dry_run = request_.option("dryRun"); !dry_run.empty())
      set_dry_run(dry_run);
    Reply reply = carry_out();
    reply.warnings = std::move(warnings_);
    if (!dry_run_) result = std::move(table_);
    return reply;
  }

 private:
  Reply carry_out() {
    const std::string& method = request_.method;
    if (media_type(request_).starts_with("application/apply-patch")) {
      throw unsupported_type("fairgate has no server-side apply: leave out --server-side");
    }
    if (key_.name.empty()) {
      if (method == "POST") return create(parse_object(request_));
    } else {
      if (method == "PUT") return replace(parse_object(request_));
      if (method == "PATCH") return replace(patched(*writable(), request_));
      if (method == "DELETE") return erase();
    }
    throw Failure{405, "MethodNotAllowed", "this method is not served at this path"};
  }

  Reply create(json manifest) {
    if (!text_at(manifest, "/metadata/resourceVersion").empty()) {
      throw bad_request("an object that is to be created must have no resourceVersion");
    }
    key_.name = text_at(manifest, "/metadata/name");
    // Before decoding, which derives a generated name from the manifest.
    if (value_at(manifest, "/metadata").is_object())
      manifest["metadata"]["uid"] = moment_.new_uid();
    Object object = read(std::move(manifest));
    key_ = object.key;
    if (const ObjectPtr old = table_.find(key_)) {
      throw failure_of(key_, 409, "AlreadyExists",
                       "already exists" + (old->owner.empty() ? "" : ", owned by " + old->owner));
    }
    return {201, put(std::move(object), 0)};
  }

  Reply replace(json manifest) {
    if (text_at(manifest, "/metadata/name") != key_.name) {
      throw bad_request("metadata.name must be the name in the URL, and cannot be changed");
    }
    const ObjectPtr old = writable();
    check_preconditions(*old, value_at(manifest, "/metadata"));
    Object object = read(std::move(manifest));
    object.set_uid(old->uid);
    return {200, put(std::move(object), old->revision)};
  }

  Reply erase() {
    const json options = request_.body.empty() ? json() : parse_object(request_);
    for (const json& value : value_at(options, "/dryRun")) set_dry_run(text_at(value, ""));
    const ObjectPtr old = writable();
    check_preconditions(*old, value_at(options, "/preconditions"));
    table_.erase(key_, moment_.now);
    return deleted(*old);
  }

  void set_dry_run(const std::string& value) {
    if (value != "All") throw bad_request("dryRun must be All");
    dry_run_ = true;
  }

  [[nodiscard]] ObjectPtr writable() const {
    ObjectPtr object = table_.find(key_);
    if (!object) throw not_found(key_);
    if (object->owner.empty()) return object;
    throw failure_of(key_, 403, "Forbidden",
                     fmt::format("is owned by {}: change it there", object->owner));
  }

  void check_preconditions(const Object& old, const json& stated) const {
    const auto differs = [&](const char* pointer, const std::string& actual) {
      const json& value = value_at(stated, pointer);
      return !value.is_null() && value != "" && value != actual;
    };
    if (differs("/uid", old.uid)) {
      throw failure_of(key_, 409, "Conflict", "has another UID than the one given: " + old.uid);
    }
    if (differs("/resourceVersion", std::to_string(old.revision))) {
      throw failure_of(key_, 409, "Conflict",
                       "has been modified since that resourceVersion: read it again and retry");
    }
  }

  Object read(json manifest) {
    for (const auto& [field, wanted] :
         {std::pair{"apiVersion", group_version}, {"kind", key_.kind.name}}) {
      if (manifest[field].is_null()) manifest[field] = wanted;
      if (manifest[field] != json(wanted)) {
        throw bad_request(fmt::format("{} must be {} at this path", field, wanted));
      }
    }
    const std::string text = dump(manifest);
    check_unknown_fields(text);
    config::Diagnostics found;
    std::optional<Object> object = decode(text, found);
    if (!object) throw invalid(key_, found);
    for (const char* field : {"finalizers", "ownerReferences"}) {
      if (!manifest["metadata"][field].empty()) warn(fmt::format("metadata.{} is not kept", field));
    }
    return std::move(*object);
  }

  void check_unknown_fields(const std::string& text) {
    const std::string mode = request_.option("fieldValidation");
    if (!config::contains(config::Words{"", "Ignore", "Warn", "Strict"}, mode)) {
      throw bad_request("fieldValidation must be Ignore, Warn or Strict");
    }
    if (mode == "Ignore") return;
    config::Diagnostics found;
    (void)config::decode_apf_object(text, "", config::UnknownFields::refuse, found);
    std::vector<std::string> unknown;
    for (const config::Diagnostic& each : found) {
      if (!each.problem.starts_with("unknown ") || unknown.size() == max_warnings) continue;
      unknown.push_back(
          fmt::format("{} {} ({})", each.problem, config::quote(each.field), each.fix));
      warn(unknown.back());
    }
    if (mode == "Strict" && !unknown.empty()) {
      throw bad_request(fmt::format("strict decoding error: {}", fmt::join(unknown, ", ")));
    }
  }

  void warn(std::string_view text) { warnings_.push_back("299 - " + json_string(text)); }

  // A dry run takes no revision.
  std::string put(Object object, Revision before) {
    if (object.bytes() > max_object_bytes) {
      throw too_large(fmt::format("an object may have at most {} bytes", max_object_bytes));
    }
    table_.put(std::move(object), moment_.now);
    check_room();
    Object shown = *table_.find(key_);
    if (dry_run_) shown.revision = before;
    return to_json(shown);
  }

  void check_room() const {
    const Table::Objects own = table_.own();
    std::size_t bytes = 0;
    for (const auto& [key, object] : own) bytes += object ? object->bytes() : 0;
    if (own.size() <= max_objects && bytes <= max_total_bytes) return;
    throw failure_of(key_, 403, "Forbidden",
                     fmt::format("does not fit: this API keeps at most {} objects and {} bytes",
                                 max_objects, max_total_bytes));
  }

  Table table_;
  const Request& request_;
  const Moment& moment_;
  Key key_;
  bool dry_run_ = false;
  std::vector<std::string> warnings_;
};

}  // namespace

Reply write(Table& table, const Request& request, const Moment& moment) {
  try {
    return Write{table, request, moment}.run(table);
  } catch (const Failure& failure) {
    return failure.reply();
  } catch (const json::exception& error) {
    return bad_request(error.what()).reply();
  }
}

}  // namespace fairgate::api
