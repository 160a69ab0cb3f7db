#include "gateway/api/table.hpp"

#include <algorithm>

#include "config/built_in.hpp"

namespace fairgate::api {
namespace {

using config::auto_update_annotation;

Table::Objects built_in_objects(const std::set<config::Protocol>& protocols) {
  Table::Objects objects;
  const auto add = [&objects](const config::ApfObject& value) {
    Object object = describe(value);
    object.annotations[auto_update_annotation] = "true";
    objects[key_of(value)] = std::make_shared<const Object>(std::move(object));
  };
  for (const config::Protocol protocol : protocols) {
    std::ranges::for_each(config::built_in_objects(protocol).schemas, add);
    std::ranges::for_each(config::built_in_objects(protocol).levels, add);
  }
  return objects;
}

std::optional<bool> auto_update(const Object& object) {
  const auto found = object.annotations.find(auto_update_annotation);
  return found == object.annotations.end() ? std::nullopt : config::auto_update(found->second);
}

// Without these, some request would have no class.
bool is_needed(const std::string& name) { return config::is_mandatory(name) || name == "default"; }

std::size_t bytes_of(const Table::Change& change) {
  return change.before ? change.before->bytes() : 0;
}

}  // namespace

Table::Table(Revision first, const Objects& kept) : revision_{first} {
  for (const auto& [key, object] : kept) {
    if (object) {
      visible_[key] = object;
      revision_ = std::max(revision_, object->revision);
    } else {
      deleted_.insert(key);
    }
  }
}

ObjectPtr Table::find(const Key& key) const {
  const auto found = visible_.find(key);
  return found == visible_.end() ? nullptr : found->second;
}

Table::Objects Table::own() const {
  Objects all = hidden_;
  for (const auto& entry : visible_) {
    if (entry.second->owner.empty()) all.insert(entry);
  }
  for (const Key& key : deleted_) all.emplace(key, nullptr);
  return all;
}

// What is built in for other protocols only stays with those.
bool Table::serves(const Key& key, config::Protocol protocol) const {
  const config::ApfObjects& native = config::built_in_objects(protocol);
  return !built_in_.contains(key) ||
         (key.kind == schema_kind ? config::find_named(native.schemas, key.name) != nullptr
                                  : config::find_named(native.levels, key.name) != nullptr);
}

config::ApfObjects Table::in_force(config::Protocol protocol) const {
  config::ApfObjects all = config::built_in_objects(protocol);
  const auto gone = [this](const Key& key) {
    return deleted_.contains(key) && !visible_.contains(key) && !is_needed(key.name);
  };
  std::erase_if(all.schemas, [&](const auto& entry) { return gone({schema_kind, entry.name}); });
  std::erase_if(all.levels, [&](const auto& entry) { return gone({level_kind, entry.name}); });
  for (const auto& [key, object] : visible_) {
    if (!object->owner.empty() || !serves(key, protocol)) continue;
    if (const apf::FlowSchema* schema = object->schema()) {
      all.schemas.push_back(*schema);
    } else {
      all.levels.push_back(std::get<apf::PriorityLevel>(object->value));
    }
  }
  return all;
}

void Table::put(Object object, Time now) {
  place(std::move(object), now);
  update_conditions(now);
}

void Table::erase(const Key& key, Time now) {
  remove(key);
  if (built_in_.contains(key)) deleted_.insert(key);
  update_conditions(now);
}

void Table::place(Object object, Time now) {
  const ObjectPtr old = find(object.key);
  if (old && old->says_the_same(object)) return;
  if (old && old->uid == object.uid) {
    object.generation = old->generation + (old->spec == object.spec ? 0 : 1);
    object.created = old->created;
    object.dangling = old->dangling;
  } else {
    if (old) remove(object.key);
    object.generation = 1;
    object.created = now;
    object.dangling.reset();
  }
  if (object.owner.empty()) deleted_.erase(object.key);
  show(std::move(object), now);
}

bool Table::lacks_level(const apf::FlowSchema& schema) const {
  return !visible_.contains({level_kind, schema.level});
}

void Table::show(Object object, Time now) {
  if (const apf::FlowSchema* schema = object.schema()) {
    const bool dangling = lacks_level(*schema);
    if (!object.dangling || object.dangling->status != dangling) object.dangling = {dangling, now};
  }
  object.revision = ++revision_;
  const auto shown = std::make_shared<const Object>(std::move(object));
  record(std::exchange(visible_[shown->key], shown), shown);
}

void Table::remove(const Key& key) {
  ++revision_;
  record(visible_.extract(key).mapped(), nullptr);
}

void Table::record(ObjectPtr before, ObjectPtr after) {
  changes_bytes_ += bytes_of(changes_.emplace_back(revision_, std::move(before), std::move(after)));
  while (changes_.size() > max_changes || changes_bytes_ > max_changes_bytes) {
    changes_bytes_ -= bytes_of(changes_.front());
    changes_.pop_front();
  }
}

void Table::update_conditions(Time now) {
  for (const auto& [key, object] : visible_) {
    const auto& dangling = object->dangling;
    if (dangling && dangling->status != lacks_level(*object->schema())) show(*object, now);
  }
}

void Table::observe(const std::set<config::Protocol>& protocols, const std::vector<Object>& owned,
                    const Moment& moment) {
  std::map<Key, const Object*> latest;
  for (const Object& object : owned) latest[object.key] = &object;

  for (const auto& [key, object] : Objects{visible_}) {
    const bool claimed = latest.contains(key);
    if (claimed != object->owner.empty()) continue;
    remove(key);
    if (claimed) {
      hidden_[key] = object;
    } else if (const auto own = hidden_.extract(key)) {
      show(*own.mapped(), moment.now);
    }
  }
  for (const auto& [key, object] : latest) place(*object, moment.now);

  if (protocols != protocols_) {
    protocols_ = protocols;
    built_in_ = built_in_objects(protocols);
    return maintain(moment);
  }
  for (const auto& [key, object] : built_in_) {
    if (!deleted_.contains(key)) create_built_in(key, moment);
  }
  update_conditions(moment.now);
}

// The first has the UID that `fairgate check` prints.
void Table::create_built_in(const Key& key, const Moment& moment) {
  if (visible_.contains(key)) return;
  Object object = *built_in_.at(key);
  if (deleted_.contains(key)) object.set_uid(moment.new_uid());
  place(std::move(object), moment.now);
}

void Table::maintain(const Moment& moment) {
  for (const auto& [key, object] : Objects{visible_}) {
    if (!object->owner.empty()) continue;
    if (const auto built_in = built_in_.find(key); built_in != built_in_.end()) {
      restore(*object, *built_in->second, moment.now);
    } else if (auto_update(*object).value_or(false)) {
      remove(key);
    }
  }
  for (const auto& [key, object] : built_in_) create_built_in(key, moment);
  update_conditions(moment.now);
}

void Table::restore(Object object, const Object& built_in, Time now) {
  // Validation has let a mandatory spec differ only where it is free.
  const bool mandatory = config::is_mandatory(object.key.name);
  const bool wanted = mandatory || auto_update(object).value_or(object.generation == 1);
  object.annotations[auto_update_annotation] = wanted ? "true" : "false";
  if (wanted && !mandatory && object.spec != built_in.spec) {
    object.spec = built_in.spec;
    config::Diagnostics none;
    object = decode(to_json(object), none).value_or(built_in);
  }
  place(std::move(object), now);
}

}  // namespace fairgate::api
