// Every object that the API shows, its latest changes, and the upkeep of the built-in ones.
// No I/O and no clock. A copy shares the objects, so a change is tried on a copy and then kept.
//
// An object of a file or a cluster hides the API's own of that name, which is then not in force and
// returns when the other goes. Each visible change takes the next revision.
#pragma once

#include <deque>
#include <functional>
#include <set>
#include <vector>

#include "config/config.hpp"
#include "gateway/api/object.hpp"

namespace fairgate::api {

struct Moment {
  Time now;
  std::function<std::string()> new_uid;
};

class Table {
 public:
  using Objects = std::map<Key, ObjectPtr>;

  struct Change {
    Revision revision = 0;
    ObjectPtr before;  // Null if it was created.
    ObjectPtr after;   // Null if it was deleted.
  };

  static constexpr std::size_t max_changes = 4096;
  static constexpr std::size_t max_changes_bytes = 16 * config::mebibyte;

  // `kept` is what `own` gave in an earlier run. Revisions go on from `first`, or from theirs.
  explicit Table(Revision first, const Objects& kept = {});

  [[nodiscard]] const Objects& objects() const { return visible_; }
  [[nodiscard]] ObjectPtr find(const Key& key) const;
  [[nodiscard]] Revision revision() const { return revision_; }
  // Up to `revision`, without gaps.
  [[nodiscard]] const std::deque<Change>& changes() const { return changes_; }

  // The API's own objects, hidden ones too. Null stands for a built-in one that was deleted.
  [[nodiscard]] Objects own() const;
  // What a backend of that protocol has under its files' and cluster's objects.
  [[nodiscard]] config::ApfObjects in_force(config::Protocol protocol) const;

  // Creates or replaces an object, and sets its generation, revision, age and status.
  void put(Object object, Time now);
  void erase(const Key& key, Time now);

  // Takes the backends' protocols and all objects that have an owner. Of two, the later wins.
  void observe(const std::set<config::Protocol>& protocols, const std::vector<Object>& owned,
               const Moment& moment);
  // As kube-apiserver's pkg/registry/flowcontrol/ensurer.
  void maintain(const Moment& moment);

 private:
  void place(Object object, Time now);
  void remove(const Key& key);
  void show(Object object, Time now);
  void record(ObjectPtr before, ObjectPtr after);
  void update_conditions(Time now);
  void create_built_in(const Key& key, const Moment& moment);
  void restore(Object object, const Object& built_in, Time now);
  [[nodiscard]] bool lacks_level(const apf::FlowSchema& schema) const;
  [[nodiscard]] bool serves(const Key& key, config::Protocol protocol) const;

  Objects visible_;
  Objects hidden_;
  Objects built_in_;
  std::set<Key> deleted_;  // Built-in objects, until they return.
  std::set<config::Protocol> protocols_;
  Revision revision_;
  std::deque<Change> changes_;
  std::size_t changes_bytes_ = 0;
};

}  // namespace fairgate::api
