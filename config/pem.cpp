#include "config/pem.hpp"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>

#include <memory>

namespace fairgate::config {
namespace {

using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;

// Without this, OpenSSL would ask for a pass phrase at the terminal.
int no_pass_phrase(char*, int, int, void*) { return -1; }

Bio open(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free};
}

Certificate next_certificate(const Bio& bio) {
  return {PEM_read_bio_X509(bio.get(), nullptr, no_pass_phrase, nullptr), X509_free};
}

// The first certificate, if all of them are whole.
Certificate parse_certificates(const Pem& pem) {
  if (!pem.text) return {nullptr, X509_free};
  const Bio bio = open(*pem.text);
  Certificate first = next_certificate(bio);
  while (next_certificate(bio)) {
  }
  if (!first || ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    pem.field.error(
        "holds no PEM certificate, or one that is damaged or cut short",
        "give text from BEGIN CERTIFICATE to END CERTIFICATE; openssl x509 converts DER");
    first.reset();
  }
  ERR_clear_error();
  return first;
}

Key parse_key(const Pem& pem) {
  if (!pem.text) return {nullptr, EVP_PKEY_free};
  Key key{PEM_read_bio_PrivateKey(open(*pem.text).get(), nullptr, no_pass_phrase, nullptr),
          EVP_PKEY_free};
  if (!key) {
    pem.field.error("holds no PEM private key that is whole and not encrypted",
                    "give the certificate's key; openssl pkey removes a pass phrase");
  }
  return key;
}

}  // namespace

std::string base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return text;
}

std::optional<std::string> text_of_base64(std::string_view encoded) {
  std::string text(encoded.size(), '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                                   reinterpret_cast<const unsigned char*>(encoded.data()),
                                   static_cast<int>(encoded.size()));
  if (size < 0) return std::nullopt;
  // Padding decodes to zero bytes.
  text.erase(text.find_last_not_of('\0') + 1);
  return text;
}

Pem pem_data(const Field& field) {
  std::string encoded = field.text();
  std::erase_if(encoded, [](char c) { return c == '\n' || c == ' '; });
  auto text = text_of_base64(encoded);
  if (!text) {
    field.error("is not base64", "copy it again; kubectl config view needs --raw to print it");
  }
  return {field, std::move(text)};
}

std::string read_certificates(const Pem& pem) {
  return parse_certificates(pem) ? *pem.text : std::string{};
}

std::optional<KeyPair> read_key_pair(const Pem& cert, const Pem& key) {
  if (!cert.field.present() && !key.field.present()) return std::nullopt;
  if (!cert.field.present()) cert.field.error("is required with a key", "give the certificate too");
  if (!key.field.present()) key.field.error("is required with a certificate", "give its key too");
  const Certificate certificate = parse_certificates(cert);
  const Key secret = parse_key(key);
  if (certificate && secret && X509_check_private_key(certificate.get(), secret.get()) != 1) {
    key.field.error("is not the key of the certificate",
                    "give the matching key, and put the certificate before its chain");
  }
  ERR_clear_error();
  return KeyPair{cert.text.value_or(""), key.text.value_or("")};
}

}  // namespace fairgate::config
