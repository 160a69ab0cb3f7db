#include "gateway/net/validity.hpp"

#include <openssl/ssl.h>

#include <algorithm>

namespace fairgate::net {

Duration validity_left(const SSL& session) {
  std::chrono::seconds least = std::chrono::years{100};  // The year 9999 would overflow a Duration.
  const STACK_OF(X509)* chain = SSL_get0_verified_chain(&session);
  for (int i = 0; i < sk_X509_num(chain); ++i) {
    int days = 0;
    int seconds = 0;
    ASN1_TIME_diff(&days, &seconds, nullptr, X509_get0_notAfter(sk_X509_value(chain, i)));
    least = std::min(least, std::chrono::days{days} + std::chrono::seconds{seconds});
  }
  return least;
}

}  // namespace fairgate::net
