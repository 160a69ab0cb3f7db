#include "apf/sha256.hpp"

// OpenSSL 3's other ways to hash look up or allocate for every digest.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

namespace fairgate {

Sha256 sha256(std::string_view text) {
  Sha256 hash;
  SHA256_CTX context;
  SHA256_Init(&context);
  SHA256_Update(&context, text.data(), text.size());
  SHA256_Final(hash.data(), &context);
  return hash;
}

void append_fingerprint(std::string_view text, std::string& out) {
  constexpr std::string_view digits = "0123456789abcdef";
  const Sha256 hash = sha256(text);
  out += "sha256:";
  for (std::size_t i = 0; i < 12; ++i) out.append({digits[hash[i] >> 4U], digits[hash[i] & 15U]});
}

}  // namespace fairgate
