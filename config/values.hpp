// Readers of the values that several kinds share. Each reports what is wrong at its field.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "apf/request.hpp"
#include "config/config.hpp"
#include "config/field.hpp"

namespace fairgate::config {

// Letters in lower case, digits and inner dashes; at most 63.
void check_dns_label(const Field& field);
// Such parts with dots between; at most 253.
std::string read_dns_subdomain(const Field& field);

// Checks an object's top-level keys and its `metadata` as the apiserver does, drops what only a
// cluster uses, and gives the name.
std::string read_envelope(const Field& object);
// The same for a kind of fairgate/v1.
std::string read_own_envelope(const Field& object);

[[nodiscard]] std::optional<std::string> read_name(const Field& field);
[[nodiscard]] std::optional<std::string> read_path_prefix(const Field& field);
[[nodiscard]] std::optional<std::string> read_model_pattern(const Field& field);
[[nodiscard]] std::optional<Cidr> read_cidr(const Field& field);
[[nodiscard]] std::optional<HostPort> read_host_port(const Field& field);
[[nodiscard]] std::optional<apf::Dimension> read_dimension(const Field& field);
// `text` is the field's value, or one entry in it.
void check_model_pattern(const Field& field, std::string_view text);
[[nodiscard]] std::optional<apf::HeaderMatch> parse_header_match(const Field& field,
                                                                 std::string_view text);

// No message quotes a URL, which may hold a password.
[[nodiscard]] std::optional<ServerUrl> read_server_url(const Field& field);
// Sets the store's server, user name and database.
void read_store_url(const Field& field, Store& store);

}  // namespace fairgate::config
