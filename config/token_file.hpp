// kube-apiserver's static token file: CSV rows of token,user,uid,"group1,group2".
// Any field of a malformed row may be the token, so no message quotes one.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/config.hpp"
#include "config/diagnostic.hpp"

namespace fairgate::config {

// Beyond the apiserver: a token may be sha256:HEX, spaces round a field are dropped, and neither a
// header row nor a row that starts with # becomes a key.
[[nodiscard]] std::vector<TokenEntry> parse_token_file(const std::string& file,
                                                       std::string_view text,
                                                       Diagnostics& diagnostics);

}  // namespace fairgate::config
