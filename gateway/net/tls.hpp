// TLS contexts and certificates, made from PEM text. A context is immutable and any thread may
// start sessions from it. The makers throw std::runtime_error, saying what is wrong with the PEM.
#pragma once

#include <openssl/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/config.hpp"

namespace fairgate::net {

struct FreeSession {
  void operator()(SSL* session) const;
};
using TlsSession = std::unique_ptr<SSL, FreeSession>;

using config::KeyPair;

class TlsContext {
 public:
  // With `client_ca`, a client may prove itself by a certificate; one that does not verify is
  // treated as none, as kube-apiserver does.
  static TlsContext server(const KeyPair& identity, const std::string& client_ca);

  struct Client {
    std::string ca;  // Empty: the system's roots.
    std::optional<KeyPair> identity;
    bool verify = true;
    bool operator==(const Client&) const = default;
  };
  static TlsContext client(const Client& settings);

  [[nodiscard]] TlsSession accept() const;
  enum class Offer { nothing, http1, both_versions };  // By ALPN.
  // The server must prove `name`, a DNS name or an IP address.
  [[nodiscard]] TlsSession connect(const std::string& name, Offer offer = Offer::nothing) const;

 private:
  explicit TlsContext(SSL_CTX* made);
  void present(const KeyPair& identity);
  void trust(const std::string& ca);

  std::shared_ptr<SSL_CTX> context_;
};

// The subject of a client certificate that verified.
struct CertifiedName {
  std::string common_name;
  std::vector<std::string> organizations;
};
[[nodiscard]] std::unique_ptr<CertifiedName> certified_name(const SSL& session);

[[nodiscard]] bool agreed_on_http2(const SSL& session);

// Why the last operation on the session failed. Clears the thread's error queue.
[[nodiscard]] const char* tls_failure(const SSL& session);

// A new key, and a certificate for it that is valid for a year for the DNS names and IP addresses.
[[nodiscard]] KeyPair self_signed(const std::vector<std::string>& names);

}  // namespace fairgate::net
