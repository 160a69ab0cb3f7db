#include "config/manifests.hpp"

#include <fmt/format.h>

#include <map>
#include <set>

namespace fairgate::config {
namespace {

class Finder {
 public:
  explicit Finder(Context& context) : context_{context} {}

  Manifests find() {
    for (const std::string& path : context_.options.paths) {
      for (const std::string& file : context_.files.expand(at(path), path)) {
        read_file(file, file == path);
      }
    }
    for (const Text& text : context_.options.texts) {
      if (is_manifest_name(text.name)) read_file(text.name, true);
    }
    found_.complete = !has_errors(context_.diagnostics);
    return std::move(found_);
  }

 private:
  [[nodiscard]] Field at(const std::string& path) const { return context_.flag(path.c_str()); }

  // Nothing if the file was read before, or if an error has said why it yields nothing.
  std::optional<std::vector<Field>> documents_of(const Field& field, const std::string& path) {
    if (!read_.insert(identity_of(path)).second) return std::nullopt;
    const auto text = context_.files.read(field, path);
    if (!text) return std::nullopt;
    const std::size_t said_before = context_.diagnostics.size();
    std::vector<Field> roots;
    for (Document& document : parse_documents(path, *text, context_.diagnostics)) {
      roots.emplace_back(std::move(document), path, context_.diagnostics);
    }
    if (roots.empty() && context_.diagnostics.size() > said_before) return std::nullopt;
    return roots;
  }

  void read_file(const std::string& path, bool named) {
    const auto roots = documents_of(at(path), path);
    if (!roots) return;
    const std::size_t objects_before = objects_;
    for (const Field& root : *roots) add(root);
    if (objects_ > objects_before) return;
    const char* fix = "add an object, or leave the file out";
    if (named) return at(path).error("the file has no objects", fix);
    at(path).warn("the file has no objects", fix);
  }

  void add(const Field& root) {
    if (root.is_mapping() && root["kind"].is_text() && root["kind"].text().ends_with("List")) {
      return add_list(root);
    }
    ++objects_;
    if (!root.is_mapping()) {
      return root.error("this is not an object",
                        "write a mapping with apiVersion, kind, metadata and spec");
    }
    static const Words kinds{"Gateway",
                             "Backend",
                             "RateLimit",
                             "FlowSchema",
                             "PriorityLevelConfiguration",
                             "Configuration",
                             "AdmissionConfiguration",
                             "List"};
    const auto index = root["kind"].required_choice(kinds);
    if (!index) return;
    const std::string_view kind = kinds[*index];
    if (kind == "Gateway") return add_only(root, kind, found_.gateways);
    if (kind == "Backend") return add_named(root, kind, found_.backends);
    if (kind == "RateLimit") return add_named(root, kind, found_.rate_limits);
    if (kind == "FlowSchema") return add_named(root, kind, found_.schemas);
    if (kind == "PriorityLevelConfiguration") return add_named(root, kind, found_.levels);
    if (kind == "Configuration") return add_only(root, "EventRateLimit", found_.event_limits);
    add_admission(root);
  }

  // The items of a typed list, as the apiserver returns one, state no kind of their own.
  void add_list(const Field& list) {
    list.allow({"apiVersion", "kind", "metadata", "items"});
    const std::string kind = list["kind"].text();
    for (const Field& item : list["items"].items()) {
      if (kind != "List" && item.is_mapping() && !item["kind"].present()) {
        item["kind"].set(kind.substr(0, kind.rfind("List")));
        item["apiVersion"].set(list["apiVersion"].text());
      }
      add(item.as_object(""));
    }
  }

  void add_admission(const Field& root) {
    root.allow({"apiVersion", "kind", "plugins"});
    root["apiVersion"].require({"apiserver.config.k8s.io/v1", "apiserver.k8s.io/v1alpha1"});
    for (const Field& plugin : root["plugins"].items()) {
      plugin.allow({"name", "path", "configuration"});
      if (const std::string name = plugin["name"].text(); name == "EventRateLimit") {
        add_event_plugin(plugin);
      } else {
        plugin["name"].note(quote(name) + " is skipped: only EventRateLimit is applied here");
      }
    }
  }

  void add_event_plugin(const Field& plugin) {
    if (const Field inlined = plugin["configuration"]; inlined.present()) {
      return add_only(inlined, "EventRateLimit", found_.event_limits);
    }
    const std::string path = path_named_by(plugin["path"]);
    if (path.empty()) return;
    const auto roots = documents_of(plugin["path"], path);
    if (!roots) return;
    if (roots->empty()) plugin["path"].error("the file has no objects", "add a Configuration");
    for (const Field& root : *roots) add_only(root, "EventRateLimit", found_.event_limits);
  }

  void add_only(const Field& root, std::string_view kind, std::vector<Field>& kept) {
    if (kept.empty()) return keep(root.as_object(std::string{kind}), kept);
    root.error(fmt::format("this is a second {}; the first is at {}", kind, kept.front().where()),
               "merge them");
  }

  void add_named(const Field& root, std::string_view kind, std::vector<Field>& kept) {
    const Field metadata = root["metadata"];
    if (!metadata.is_mapping() || !metadata["name"].is_text()) {
      return keep(root.as_object(std::string{kind}), kept);
    }
    const std::string name = metadata["name"].text();
    const Field object = root.as_object(fmt::format("{} {}", kind, quote(name)));
    const auto [first, is_new] = names_.emplace(std::pair{kind, name}, metadata["name"].where());
    if (!is_new) {
      object["metadata"]["name"].error("is already used at " + first->second,
                                       "rename or remove one of the two");
    }
    keep(object, kept);
  }

  void keep(const Field& object, std::vector<Field>& kept) {
    kept.push_back(object);
    found_.all.push_back(object);
  }

  Context& context_;
  Manifests found_;
  std::size_t objects_ = 0;  // Refused ones too.
  std::set<std::string> read_;
  std::map<std::pair<std::string_view, std::string>, std::string> names_;  // To where it stands.
};

}  // namespace

Manifests find_manifests(Context& context) { return Finder{context}.find(); }

std::string list_of(const Manifests& manifests) {
  std::string items;
  for (const Field& object : manifests.all) {
    if (!items.empty()) items += ",";
    const std::string text = object.json_text();
    for (const std::string_view line : split(text, '\n')) items.append("\n        ").append(line);
  }
  return fmt::format(R"({{
    "apiVersion": "v1",
    "kind": "List",
    "items": [{}
    ]
}}
)",
                     items);
}

}  // namespace fairgate::config
