#include "gateway/net/tls.hpp"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <array>
#include <span>
#include <stdexcept>

namespace fairgate::net {
namespace {

template <auto Free>
struct Freer {
  void operator()(auto* object) const { Free(object); }
};
using Bio = std::unique_ptr<BIO, Freer<BIO_free>>;
using Certificate = std::unique_ptr<X509, Freer<X509_free>>;
using Key = std::unique_ptr<EVP_PKEY, Freer<EVP_PKEY_free>>;

// ALPN's list of protocols, the preferred one first.
constexpr std::array<unsigned char, 12> http_versions{2,   'h', '2', 8,   'h', 't',
                                                      't', 'p', '/', '1', '.', '1'};
constexpr std::size_t http2_entry_bytes = 3;

int choose_version(SSL* /*session*/, const unsigned char** chosen, unsigned char* size,
                   const unsigned char* offered, unsigned offered_size, void* /*argument*/) {
  const int outcome =
      SSL_select_next_proto(const_cast<unsigned char**>(chosen), size, http_versions.data(),
                            http_versions.size(), offered, offered_size);
  return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

// A certificate that fails proves nobody, but its client may go on. OpenSSL's errors are kept for
// each thread, and one that was left here would fail the next session that has to wait for bytes.
int tolerate_certificate(int /*verified*/, X509_STORE_CTX* /*chain*/) {
  ERR_clear_error();
  return 1;
}

const char* take_error() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "TLS error";
}

void require(bool succeeded, const std::string& problem) {
  if (!succeeded) throw std::runtime_error{problem + " (" + take_error() + ")"};
}

Bio reading(const std::string& text) {
  return Bio{BIO_new_mem_buf(text.data(), static_cast<int>(text.size()))};
}

std::string written(const Bio& memory) {
  char* text = nullptr;
  const long size = BIO_get_mem_data(memory.get(), &text);
  return {text, static_cast<std::size_t>(size)};
}

std::vector<Certificate> read_certificates(const std::string& pem, const std::string& what) {
  std::vector<Certificate> certificates;
  const Bio input = reading(pem);
  while (X509* next = PEM_read_bio_X509(input.get(), nullptr, nullptr, nullptr)) {
    certificates.emplace_back(next);
  }
  const bool at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  require(at_end && !certificates.empty(), what + " is not a PEM certificate");
  ERR_clear_error();
  return certificates;
}

bool is_ip_address(const std::string& name) {
  in6_addr parsed{};
  return inet_pton(AF_INET, name.c_str(), &parsed) == 1 ||
         inet_pton(AF_INET6, name.c_str(), &parsed) == 1;
}

std::vector<std::string> subject_entries(const X509_NAME* subject, int nid) {
  std::vector<std::string> values;
  for (int at = -1; (at = X509_NAME_get_index_by_NID(subject, nid, at)) >= 0;) {
    unsigned char* text = nullptr;
    const int size =
        ASN1_STRING_to_UTF8(&text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, at)));
    if (size > 0) values.emplace_back(text, text + size);
    OPENSSL_free(text);
  }
  return values;
}

void add_extension(X509& certificate, int nid, const std::string& value) {
  const std::unique_ptr<X509_EXTENSION, Freer<X509_EXTENSION_free>> extension{
      X509V3_EXT_conf_nid(nullptr, nullptr, nid, value.c_str())};
  require(extension && X509_add_ext(&certificate, extension.get(), -1) == 1,
          "cannot make a certificate with " + value);
}

}  // namespace

void FreeSession::operator()(SSL* session) const { SSL_free(session); }

TlsContext::TlsContext(SSL_CTX* made) : context_{made, SSL_CTX_free} {
  require(context_ != nullptr, "cannot start TLS");
  SSL_CTX_set_min_proto_version(context_.get(), TLS1_2_VERSION);
  SSL_CTX_set_options(context_.get(), SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(context_.get(), SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_read_ahead(context_.get(), 1);
  SSL_CTX_set_session_cache_mode(context_.get(), SSL_SESS_CACHE_OFF);  // Tickets need no table.
}

void TlsContext::present(const KeyPair& identity) {
  const auto chain = read_certificates(identity.cert_pem, "the certificate file");
  require(SSL_CTX_use_certificate(context_.get(), chain.front().get()) == 1,
          "the certificate cannot be used");
  for (std::size_t i = 1; i < chain.size(); ++i) {
    require(SSL_CTX_add1_chain_cert(context_.get(), chain[i].get()) == 1,
            "the certificate's chain cannot be used");
  }
  const auto no_password = [](char*, int, int, void*) { return -1; };
  const Key key{
      PEM_read_bio_PrivateKey(reading(identity.key_pem).get(), nullptr, no_password, nullptr)};
  require(key != nullptr, "the key file is not a PEM private key without a password");
  require(SSL_CTX_use_PrivateKey(context_.get(), key.get()) == 1 &&
              SSL_CTX_check_private_key(context_.get()) == 1,
          "the private key does not belong to the certificate");
}

void TlsContext::trust(const std::string& ca) {
  X509_STORE* store = SSL_CTX_get_cert_store(context_.get());
  X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);  // As in Go, an intermediate will do.
  for (const Certificate& certificate : read_certificates(ca, "the CA file")) {
    X509_STORE_add_cert(store, certificate.get());
    SSL_CTX_add_client_CA(context_.get(), certificate.get());
  }
}

TlsContext TlsContext::server(const KeyPair& identity, const std::string& client_ca) {
  TlsContext made{SSL_CTX_new(TLS_server_method())};
  made.present(identity);
  SSL_CTX_set_num_tickets(made.context_.get(), 1);
  SSL_CTX_set_alpn_select_cb(made.context_.get(), choose_version, nullptr);
  if (!client_ca.empty()) {
    made.trust(client_ca);
    SSL_CTX_set_verify(made.context_.get(), SSL_VERIFY_PEER, tolerate_certificate);
    // A resumed session would carry its identity past the certificate's expiry.
    SSL_CTX_set_options(made.context_.get(), SSL_OP_NO_TICKET);
    SSL_CTX_set_num_tickets(made.context_.get(), 0);
  }
  return made;
}

TlsContext TlsContext::client(const Client& settings) {
  TlsContext made{SSL_CTX_new(TLS_client_method())};
  if (settings.identity) made.present(*settings.identity);
  if (!settings.verify) return made;
  SSL_CTX_set_verify(made.context_.get(), SSL_VERIFY_PEER, nullptr);
  if (settings.ca.empty()) {
    SSL_CTX_set_default_verify_paths(made.context_.get());
  } else {
    made.trust(settings.ca);
  }
  return made;
}

TlsSession TlsContext::accept() const {
  TlsSession session{SSL_new(context_.get())};
  if (!session) throw std::bad_alloc{};
  SSL_set_accept_state(session.get());
  return session;
}

TlsSession TlsContext::connect(const std::string& name, Offer offer) const {
  TlsSession session{SSL_new(context_.get())};
  if (!session) throw std::bad_alloc{};
  SSL_set_connect_state(session.get());
  if (offer != Offer::nothing) {
    const auto list =
        std::span{http_versions}.subspan(offer == Offer::http1 ? http2_entry_bytes : 0);
    SSL_set_alpn_protos(session.get(), list.data(), static_cast<unsigned>(list.size()));
  }
  if (is_ip_address(name)) {
    X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session.get()), name.c_str());
  } else {
    SSL_set1_host(session.get(), name.c_str());
    SSL_set_tlsext_host_name(session.get(), name.c_str());
  }
  return session;
}

std::unique_ptr<CertifiedName> certified_name(const SSL& session) {
  const X509* certificate = SSL_get0_peer_certificate(&session);
  if (certificate == nullptr || SSL_get_verify_result(&session) != X509_V_OK) return nullptr;
  const X509_NAME* subject = X509_get_subject_name(certificate);
  auto common_names = subject_entries(subject, NID_commonName);
  if (common_names.empty()) return nullptr;
  return std::make_unique<CertifiedName>(CertifiedName{
      std::move(common_names.back()), subject_entries(subject, NID_organizationName)});
}

bool agreed_on_http2(const SSL& session) {
  const unsigned char* protocol = nullptr;
  unsigned size = 0;
  SSL_get0_alpn_selected(&session, &protocol, &size);
  return std::string_view{reinterpret_cast<const char*>(protocol), size} == "h2";
}

const char* tls_failure(const SSL& session) {
  const char* reason = take_error();
  const long verdict = SSL_get_verify_result(&session);
  if (verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH) {
    return "its certificate is for another name, which the Backend's tls.serverName can state";
  }
  return verdict == X509_V_OK ? reason : X509_verify_cert_error_string(verdict);
}

KeyPair self_signed(const std::vector<std::string>& names) {
  constexpr long day = 24L * 60 * 60;
  const Key key{EVP_EC_gen("P-256")};
  const Certificate certificate{X509_new()};
  std::uint64_t serial = 0;
  require(key && certificate &&
              RAND_bytes(reinterpret_cast<unsigned char*>(&serial), sizeof serial) == 1,
          "cannot make a key");

  X509_set_version(certificate.get(), X509_VERSION_3);
  ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate.get()), serial);
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), -day);
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 365 * day);
  X509_set_pubkey(certificate.get(), key.get());
  X509_NAME* subject = X509_get_subject_name(certificate.get());
  X509_NAME_add_entry_by_txt(subject, "CN", MBSTRING_ASC,
                             reinterpret_cast<const unsigned char*>("fairgate"), -1, -1, 0);
  X509_set_issuer_name(certificate.get(), subject);

  std::string alternatives;
  for (const std::string& name : names) {
    if (!alternatives.empty()) alternatives += ',';
    alternatives += (is_ip_address(name) ? "IP:" : "DNS:") + name;
  }
  add_extension(*certificate, NID_subject_alt_name, alternatives);
  add_extension(*certificate, NID_ext_key_usage, "serverAuth");
  require(X509_sign(certificate.get(), key.get(), EVP_sha256()) > 0, "cannot sign a certificate");

  const Bio certificate_pem{BIO_new(BIO_s_mem())};
  const Bio key_pem{BIO_new(BIO_s_mem())};
  PEM_write_bio_X509(certificate_pem.get(), certificate.get());
  PEM_write_bio_PrivateKey(key_pem.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  return {written(certificate_pem), written(key_pem)};
}

}  // namespace fairgate::net
