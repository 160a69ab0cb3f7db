#include "gateway/api/keeper.hpp"

#include <boost/uuid/random_generator.hpp>
#include <boost/uuid/uuid_io.hpp>

#include "gateway/api/writes.hpp"
#include "gateway/log.hpp"

namespace fairgate::api {
namespace {

Moment this_moment() {
  return {wall_time(), [] { return to_string(boost::uuids::random_generator{}()); }};
}

// Above every revision of an earlier process, so that a watch cannot resume across a restart and
// miss what the files changed meanwhile.
Revision first_revision() {
  return static_cast<Revision>(std::chrono::system_clock::now().time_since_epoch() /
                               std::chrono::microseconds{1});
}

std::vector<Object> owned_objects(const std::map<std::string, config::ApfObjects>& clusters,
                                  const std::vector<config::Origin>& origins) {
  std::vector<Object> objects;
  for (const auto& cluster : clusters) {
    const auto add = [&](const config::ApfObject& value) {
      objects.emplace_back(describe(value)).owner = "the cluster of Backend " + cluster.first;
    };
    std::ranges::for_each(cluster.second.schemas, add);
    std::ranges::for_each(cluster.second.levels, add);
  }
  for (const config::Origin& origin : origins) {
    config::Diagnostics said_at_loading;
    if (auto object = decode(origin.json_text, said_at_loading)) {
      objects.emplace_back(std::move(*object)).owner = "file " + origin.file;
    }
  }
  return objects;
}

void log_changes(const Table& old, const Table& next, std::string_view author) {
  for (const auto& [revision, before, after] : next.changes()) {
    if (revision <= old.revision() || (before && after && before->says_the_same(*after))) continue;
    const Key& key = (after ? after : before)->key;
    const char* verb = before ? "changed" : "created";
    log::info("{} {} {} {}", author, after ? verb : "deleted", key.kind.name, key.name);
  }
}

}  // namespace

Time wall_time() { return std::chrono::floor<Time::duration>(std::chrono::system_clock::now()); }

Keeper::Keeper(net::Loop& control, gateway::Sources& sources, const std::string& state_dir,
               std::function<void(TablePtr)> publish)
    : sources_{sources},
      storage_{state_dir},
      publish_{std::move(publish)},
      table_{std::make_shared<const Table>(first_revision(), storage_.objects())},
      maintenance_{control, [this] { maintain(); }} {}

void Keeper::observe(const config::Config& files) {
  if (const Duration wanted = files.gateway.admin.maintenance_interval; wanted != interval_) {
    maintenance_.expire_after(interval_ = wanted);
  }
  std::set<config::Protocol> protocols;
  std::map<std::string, config::ApfObjects> clusters;
  for (const config::Backend& backend : files.backends) {
    protocols.insert(backend.protocol);
    clusters[backend.name] = sources_.cluster_objects(backend);
  }
  if (protocols == protocols_ && clusters == clusters_ && files.origins == origins_) return;
  protocols_ = std::move(protocols);
  clusters_ = std::move(clusters);
  origins_ = files.origins;
  Table next = *table_;
  next.observe(protocols_, owned_objects(clusters_, origins_), this_moment());
  store_and_adopt(std::move(next));
}

Reply Keeper::write(const Request& request, std::string_view user) {
  Table next = *table_;
  Reply reply = api::write(next, request, this_moment());
  if (next.revision() == table_->revision()) return reply;
  try {
    storage_.save(next.own());
  } catch (const std::runtime_error& error) {
    return Failure{500, "InternalError",
                   fmt::format("nothing was changed, as it could not be stored: {}", error.what())}
        .reply();
  }
  log_changes(*table_, next, config::quote(user));
  adopt(std::move(next));
  return reply;
}

void Keeper::maintain() {
  maintenance_.expire_after(interval_);
  Table next = *table_;
  next.maintain(this_moment());
  if (next.revision() == table_->revision()) return;
  log_changes(*table_, next, "maintenance");
  store_and_adopt(std::move(next));
}

// These changes follow from what is stored already, so they need not wait for a disk that fails.
void Keeper::store_and_adopt(Table table) {
  try {
    storage_.save(table.own());
  } catch (const std::runtime_error& error) {
    log::warning("cannot store the admin API's objects: {}", error.what());
  }
  adopt(std::move(table));
}

void Keeper::adopt(Table table) {
  table_ = std::make_shared<const Table>(std::move(table));
  for (const config::Protocol protocol : protocols_) {
    sources_.set_api_objects(protocol, table_->in_force(protocol));
  }
  publish_(table_);
}

}  // namespace fairgate::api
