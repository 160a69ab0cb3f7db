#include "config/values.hpp"

#include <boost/url/parse.hpp>
#include <fmt/format.h>

#include <algorithm>

namespace fairgate::config {
namespace {

constexpr std::size_t max_label = 63;
constexpr std::size_t max_subdomain = 253;
constexpr std::size_t max_annotation_bytes = std::size_t{256} << 10U;
constexpr std::size_t max_uid = 128;

// Alphanumeric at both ends, with `inner` allowed between.
bool is_word(std::string_view text, std::string_view inner) {
  return !text.empty() && is_alphanumeric(text, inner) && !contains(inner, text.front()) &&
         !contains(inner, text.back());
}

bool is_dns_part(std::string_view text) { return is_word(text, "-") && lower(text) == text; }

bool is_dns_subdomain(std::string_view text) {
  const Words parts = split(text, '.');
  return text.size() <= max_subdomain && std::all_of(parts.begin(), parts.end(), is_dns_part);
}

bool is_label_word(std::string_view text) {
  return text.size() <= max_label && is_word(text, "-_.");
}

void check_key(const Field& mapping, std::string_view key) {
  const Words parts = split(key, '/');
  const bool prefix_valid = parts.size() == 1 || (parts.size() == 2 && is_dns_subdomain(parts[0]));
  if (prefix_valid && is_label_word(parts.back())) return;
  mapping.error(quote(key) + " is not a valid key",
                "use at most 63 letters, digits, '-', '_' and '.', after an optional DNS-NAME/");
}

void check_labels(const Field& labels) {
  for (const std::string& key : labels.keys()) {
    check_key(labels, key);
    if (!labels[key].present()) labels[key].set("");
    if (const std::string value = labels[key].text(); !value.empty() && !is_label_word(value)) {
      labels.error("the value of " + quote(key) + " is not valid",
                   "use at most 63 letters, digits, '-', '_' and '.', alphanumeric at both ends");
    }
  }
  if (labels.keys().empty()) labels.erase();
}

void check_annotations(const Field& annotations) {
  std::size_t bytes = 0;
  for (const std::string& key : annotations.keys()) {
    check_key(annotations, lower(key));
    if (!annotations[key].present()) annotations[key].set("");
    bytes += key.size() + annotations[key].text().size();
  }
  if (bytes > max_annotation_bytes) annotations.error("are larger than 256 KiB", "shorten them");
  if (bytes == 0) annotations.erase();
}

// A cluster draws the suffix at random. Here it follows from the object, so a reload keeps it.
void generate_name(const Field& object) {
  const Field metadata = object["metadata"];
  const std::string prefix = metadata["generateName"].text();
  if (prefix.empty()) return;
  if (!is_dns_subdomain(prefix.ends_with('-') ? prefix + "a" : prefix)) {
    metadata["generateName"].error(quote(prefix) + " cannot start a name",
                                   "use lower-case letters, digits, '-' and '.'");
  }
  if (!metadata["name"].text().empty()) return;
  const std::size_t suffix = std::hash<std::string>{}(object.json_text()) & 0xfffffU;
  metadata["name"].set(fmt::format("{}{:05x}", prefix.substr(0, max_label - 5), suffix));
}

std::optional<boost::urls::url_view> parse_url(const Field& field, const std::string& text,
                                               const Words& schemes, const char* example) {
  const auto url = boost::urls::parse_uri(text);
  if (!url || url->host().empty() || !contains(schemes, lower(std::string{url->scheme()}))) {
    field.error(fmt::format("is not a URL that starts with {}://", fmt::join(schemes, "://, ")),
                fmt::format("write it like {}", example));
  } else if (url->has_query() || url->has_fragment()) {
    field.error("must have no query or fragment", "remove everything from ? or # on");
  } else if (url->has_port() && url->port_number() == 0) {
    field.error("has a port that is out of range", "use a port from 1 to 65535");
  } else if (!is_alphanumeric(url->host_address(), "-._:")) {
    field.error("has a host that is neither a name nor an address", "correct the host");
  } else {
    return *url;
  }
  return std::nullopt;
}

HostPort peer_of(const boost::urls::url_view& url, std::uint16_t default_port) {
  return {lower(url.host_address()), url.has_port() ? url.port_number() : default_port};
}

}  // namespace

void check_dns_label(const Field& field) {
  const std::string text = field.text();
  if (text.size() <= max_label && is_dns_part(text)) return;
  field.error(text.empty() ? "is required" : quote(text) + " is not a DNS label",
              "use 1 to 63 lower-case letters, digits and '-', alphanumeric at both ends");
}

std::string read_dns_subdomain(const Field& field) {
  std::string text = field.text();
  if (!is_dns_subdomain(text)) {
    field.error(text.empty() ? "is required" : quote(text) + " is not a DNS name",
                "use 1 to 253 lower-case letters, digits, '-' and '.', each part between dots "
                "alphanumeric at both ends");
  }
  return text;
}

std::string read_envelope(const Field& object) {
  object.allow({"apiVersion", "kind", "metadata", "spec", "status"});
  object["status"].erase();
  const Field metadata = object["metadata"];
  metadata.allow({"name", "uid", "labels", "annotations", "namespace", "generateName",
                  "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp",
                  "deletionGracePeriodSeconds", "ownerReferences", "finalizers", "managedFields",
                  "selfLink"});
  metadata["managedFields"].erase();
  metadata["namespace"].erase();
  generate_name(object);
  check_labels(metadata["labels"]);
  check_annotations(metadata["annotations"]);
  // It goes out in a header.
  if (const auto uid = metadata["uid"].text(); uid.size() > max_uid || has_control(uid)) {
    metadata["uid"].error("is not one line of at most 128 characters", "use a UUID, or remove it");
  }
  return read_dns_subdomain(metadata["name"]);
}

std::string read_own_envelope(const Field& object) {
  object["apiVersion"].require({"fairgate/v1"});
  return read_envelope(object);
}

std::optional<std::string> read_name(const Field& field) {
  return field.required_text("write a value, or remove the entry");
}

std::optional<std::string> read_path_prefix(const Field& field) {
  std::string path = field.text();
  if (!path.starts_with('/') || path.find_first_of("*?") != std::string::npos) {
    field.error("is not a plain path", "start it with / and leave out * and ?, as in /v1/chat");
  }
  return path;
}

void check_model_pattern(const Field& field, std::string_view text) {
  if (text.empty() || text.find('*') < text.size() - 1) {
    field.error(quote(text) + " is not a model's name or pattern",
                "write a name, with * only at its end, as in llama-*");
  }
}

std::optional<std::string> read_model_pattern(const Field& field) {
  check_model_pattern(field, field.text());
  return field.text();
}

std::optional<Cidr> read_cidr(const Field& field) {
  const auto cidr = Cidr::parse(field.text());
  if (!cidr) {
    field.error(quote(field.text()) + " is not a CIDR block",
                "write it like 192.0.2.0/24 or 2001:db8::/32");
  }
  return cidr;
}

std::optional<HostPort> read_host_port(const Field& field) {
  if (!field.present()) return std::nullopt;
  auto address = HostPort::parse(field.is_text() ? field.text() : "");
  if (!address) {
    field.error("is not HOST:PORT",
                R"(write it like 127.0.0.1:8080, "[::1]:8080" or ":8080", with a port to 65535)");
  }
  return address;
}

std::optional<apf::Dimension> read_dimension(const Field& field) {
  using Kind = apf::Dimension::Kind;
  const std::string text = field.text();
  if (text == "user") return apf::Dimension{Kind::user};
  if (text == "namespace") return apf::Dimension{Kind::namespace_name};
  if (text == "model") return apf::Dimension{Kind::model};
  if (text == "address") return apf::Dimension{Kind::address};
  const std::string argument = text.substr(text.find(':') + 1);
  if (text.starts_with("group:")) return apf::Dimension{Kind::group, argument};
  if (text.starts_with("header:") && is_http_token(argument)) {
    return apf::Dimension{Kind::header, lower(argument)};
  }
  field.error(
      quote(text) + " is not a way to tell requests apart",
      suggest(text, {"user", "group:PREFIX", "namespace", "model", "address", "header:NAME"}));
  return std::nullopt;
}

std::optional<apf::HeaderMatch> parse_header_match(const Field& field, std::string_view text) {
  const std::size_t equals = text.find('=');
  const std::string_view name = trim(text.substr(0, equals));
  if (equals != std::string_view::npos && is_http_token(name)) {
    return apf::HeaderMatch{lower(name), std::string{trim(text.substr(equals + 1))}};
  }
  field.error("is not a header's NAME=VALUE", "write it like x-tier=batch");
  return std::nullopt;
}

std::optional<ServerUrl> read_server_url(const Field& field) {
  const std::string text = field.text();
  const auto url =
      parse_url(field, text, {"http", "https", "h2c", "dns+http", "dns+https", "dns+h2c"},
                "http://127.0.0.1:8000");
  if (!url) return std::nullopt;
  const std::string scheme = lower(std::string{url->scheme()});
  const bool tls = scheme.ends_with('s');
  ServerUrl server{tls, scheme.starts_with("dns+"), peer_of(*url, tls ? 443 : 80),
                   scheme.ends_with("h2c")};
  if (url->has_userinfo()) {
    field.error("must hold no user or password", "use the Backend's credentials instead");
  } else if (!url->path().empty() && url->path() != "/") {
    field.error("must have no path: requests keep their own", "write " + server.text());
  }
  return server;
}

void read_store_url(const Field& field, Store& store) {
  const std::string text = field.text();
  const auto url = parse_url(field, text, {"redis", "rediss"}, "redis://127.0.0.1:6379");
  if (!url) return;
  store.server = {.tls = lower(std::string{url->scheme()}) == "rediss",
                  .peer = peer_of(*url, 6379)};
  store.username = url->user();
  if (url->has_password()) field.error("must hold no password", "put it in a passwordFile");
  if (const std::string path = url->path(); path.size() > 1) {
    const auto database = to_number<std::uint16_t>(path.substr(1));
    if (!database) field.error("has a path that is not a database's number", "end it like /0");
    store.database = database.value_or(0);
  }
}

}  // namespace fairgate::config
