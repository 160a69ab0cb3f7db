#include "gateway/store/valkey.hpp"

#include <boost/container/small_vector.hpp>
#include <hiredis/hiredis.h>

namespace fairgate::store {
namespace {

constexpr std::size_t max_reply_bytes = std::size_t{16} << 20U;

}  // namespace

void Valkey::open(Valkey*& handle, net::Loop& loop, const Site& site,
                  const net::SocketAddress& address, OnFailure on_failure) {
  handle = new Valkey{handle, loop, site, address, std::move(on_failure)};
}

Valkey::Valkey(Valkey*& handle, net::Loop& loop, const Site& site,
               const net::SocketAddress& address, OnFailure on_failure)
    : Resident{loop, Role::connection},
      handle_{&handle},
      on_failure_{std::move(on_failure)},
      reader_{redisReaderCreate(), redisReaderFree},
      transport_{loop, *this, address, site.new_session(), std::chrono::minutes{1}},
      timer_{loop, [this] { fail("it did not answer in time"); }} {
  const config::Store& store = site.settings;
  const Duration patience = opening_patience(site);
  if (!store.username.empty()) {
    send({"AUTH", store.username, store.password}, patience, nullptr);
  } else if (!store.password.empty()) {
    send({"AUTH", store.password}, patience, nullptr);
  }
  if (!awaited_.empty()) awaited_.back().secret = true;
  if (store.database != 0) send({"SELECT", std::to_string(store.database)}, patience, nullptr);
}

Valkey::~Valkey() {
  if (handle_ == nullptr) return;
  if (last_words_) last_words_();
  transport_.write_now();
  *handle_ = nullptr;
}

void Valkey::send(std::initializer_list<std::string_view> command, Duration patience,
                  OnReply on_reply) {
  boost::container::small_vector<const char*, 8> starts;
  boost::container::small_vector<std::size_t, 8> sizes;
  for (const std::string_view word : command) {
    starts.push_back(word.empty() ? "" : word.data());
    sizes.push_back(word.size());
  }
  char* text = nullptr;
  const auto size =
      redisFormatCommandArgv(&text, static_cast<int>(command.size()), starts.data(), sizes.data());
  if (size < 0) throw std::bad_alloc{};
  transport_.queue({text, static_cast<std::size_t>(size)});
  redisFreeCommand(text);

  // Not the loop's time: a long turn of ours is not the store's fault.
  awaited_.push_back({std::chrono::steady_clock::now() + patience, std::move(on_reply)});
  timer_.expire_at(awaited_.front().deadline);
}

void Valkey::on_bytes(std::string_view bytes) {
  unanswered_bytes_ += bytes.size();
  if (unanswered_bytes_ > max_reply_bytes) return fail("its reply is too long");
  redisReaderFeed(reader_.get(), bytes.data(), bytes.size());
  while (handle_ != nullptr) {
    void* parsed = nullptr;
    if (redisReaderGetReply(reader_.get(), &parsed) != REDIS_OK) {
      return fail("it does not speak the protocol. Check the port, and redis:// against rediss://");
    }
    if (parsed == nullptr) return;
    const std::unique_ptr<redisReply, void (*)(void*)> reply{static_cast<redisReply*>(parsed),
                                                             freeReplyObject};
    deliver(reply->type == REDIS_REPLY_ERROR, {reply->str, reply->len});
  }
}

void Valkey::deliver(bool is_error, std::string_view text) {
  if (is_error) {
    const bool secret = !awaited_.empty() && awaited_.front().secret;
    return fail(secret ? "it does not accept the user or the password" : text.substr(0, 200));
  }
  if (awaited_.empty()) return fail("it answered what was not asked");
  const OnReply on_reply = std::move(awaited_.front().on_reply);
  awaited_.pop_front();
  unanswered_bytes_ = 0;
  awaited_.empty() ? timer_.cancel() : timer_.expire_at(awaited_.front().deadline);
  if (on_reply) on_reply(text);
}

void Valkey::fail(std::string_view cause) {
  if (handle_ == nullptr) return;
  close();
  on_failure_(cause);
}

void Valkey::close() {
  *std::exchange(handle_, nullptr) = nullptr;
  transport_.abort();
  timer_.cancel();
  dispose();
}

}  // namespace fairgate::store
