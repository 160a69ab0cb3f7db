// Certificates and keys, checked while loading so that a bad one is reported at its line.
#pragma once

#include <optional>
#include <string>

#include "config/config.hpp"
#include "config/field.hpp"
#include "config/files.hpp"

namespace fairgate::config {

// A field, and the text that it led to unless that has failed and was reported.
struct Pem {
  Field field;
  std::optional<std::string> text;
};

[[nodiscard]] inline Pem pem_file(const Field& field, Files& files) {
  return {field, files.read(field)};
}

[[nodiscard]] std::string base64(std::string_view bytes);
// Of text, which has no zero bytes. Absent if it is not padded base64.
[[nodiscard]] std::optional<std::string> text_of_base64(std::string_view encoded);

// Text in base64, as in a kubeconfig.
[[nodiscard]] Pem pem_data(const Field& field);

// Empty if the field is absent.
[[nodiscard]] std::string read_certificates(const Pem& pem);

// Absent if both fields are.
[[nodiscard]] std::optional<KeyPair> read_key_pair(const Pem& cert, const Pem& key);

}  // namespace fairgate::config
