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

}  // namespace fairgate
