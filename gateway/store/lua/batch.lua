-- Applies one worker's batch, or none of it: groups of entries that change, take or only look.
-- ARGV: the worker, its generation, the batch's number, a deadline, the packed groups.
-- Returns the time, and for each entry what was in use and what is settled.
local BUCKET, SLOTS, QUOTA = 0, 1, 2
local CHANGE, TAKE = 0, 1
local me, batch = ARGV[1] .. '/' .. ARGV[2], ARGV[5]

local alive = {}
local function is_alive(holder)
  if alive[holder] == nil then
    local worker, holding = string.match(holder, '(.*)/(.*)')
    local generation, expiry = lease_of(worker)
    alive[holder] = generation == tonumber(holding) and expiry > now
  end
  return alive[holder]
end
if not is_alive(me) then return redis.error_reply('NOLEASE it has lost its data, or our lease') end
-- Once a batch is late, so are those behind it: the worker takes all up to `done` as applied.
local lease = lease_name(ARGV[1])
if now > tonumber(ARGV[4]) or redis.call('HGET', lease, 'late') == ARGV[2] then
  redis.call('HSET', lease, 'late', ARGV[2])
  return redis.error_reply('LATE it did not answer in time')
end
renew(ARGV[1], ARGV[2], ARGV[3])

local function drop_dead_holders(counter)
  for holder, held in pairs(counter.holders) do
    if not is_alive(holder) then
      counter.holders[holder], counter.held, counter.changed = nil, counter.held - held, true
    end
  end
  counter.at = now
end

-- Each counter is read once and written once, however many entries of the batch it is in.
local counters = {} -- By name, then by key.
local function read_counter(kind, name, key, rate, expiry)
  local id = name .. ':' .. key
  local packed = kind == QUOTA and redis.call('HGET', name, key) or
                 kind ~= QUOTA and redis.call('GET', id)
  local was = packed and cmsgpack.unpack(packed) or {0, now, rate, now, 0, {}}
  local counter = {kind = kind, id = id, rate = rate, expiry = expiry, changed = false, held = 0,
                   spent = was[1], at = was[2], born = was[4], restored = was[5], holders = was[6]}
  for _, held in pairs(counter.holders) do counter.held = counter.held + held end
  if kind == BUCKET then
    counter.spent = math.max(0, was[1] - was[3] * math.max(0, now - was[2]) / 1e6)
    counter.at, counter.changed = now, rate ~= was[3] or now < was[2]
  elseif math.abs(now - counter.at) > 1e6 then
    drop_dead_holders(counter)
  end
  if now < counter.born then counter.born, counter.changed = now, true end
  counters[name] = counters[name] or {}
  counters[name][key] = counter
  return counter
end

-- What was settled before this counter was born was lost, and comes on top of what is in it.
local function restore(counter, settled, as_of)
  local spent = math.max(counter.spent, settled)
  if as_of < counter.born and settled > counter.restored then
    if as_of > 0 then spent = counter.spent + settled - counter.restored end
    counter.restored, counter.changed = settled, true
  end
  if spent > counter.spent then counter.spent, counter.changed = spent, true end
end

local function add(counter, held, spent)
  if held ~= 0 then
    local before = counter.holders[me] or 0
    held = math.max(0, before + held)
    counter.holders[me], counter.held = held > 0 and held or nil, counter.held + held - before
  end
  spent = counter.spent + spent
  counter.spent, counter.changed = spent > 0 and spent or 0, true
end

-- This loop is most of the store's work for a request, so it makes no table and finds no global.
local read, pack, none = struct.unpack, struct.pack, {}
local replies, replied, at, size = {pack('<d', now)}, 1, 1, #batch
local due_to, due_held, due_spent = {}, {}, {} -- What the group takes, if it is granted.
while at <= size do
  local action, count
  action, count, at = read('<BI4', batch, at)
  local granted, due = action == TAKE, 0
  for _ = 1, count do
    local kind, shadow, name, key, held, spent, ceiling, settled, as_of, rate, expiry
    kind, shadow, name, key, held, spent, ceiling, settled, as_of, rate, expiry, at =
      read('<BBHc0Hc0ddddddd', batch, at)
    local counter = (counters[name] or none)[key] or read_counter(kind, name, key, rate, expiry)
    if kind == QUOTA then restore(counter, settled, as_of) end
    if action == CHANGE then add(counter, held, spent) end
    if kind ~= BUCKET and counter.spent + counter.held > ceiling then drop_dead_holders(counter) end
    local used = counter.spent + counter.held
    replied = replied + 1
    replies[replied] = pack('<dd', used, counter.spent)
    granted = granted and (used <= ceiling or shadow == 1)
    if granted and (used <= ceiling or kind ~= BUCKET) then
      due = due + 1
      due_to[due], due_held[due], due_spent[due] = counter, held, spent
    end
  end
  for i = 1, granted and due or 0 do add(due_to[i], due_held[i], due_spent[i]) end
end

local function save(name, key, c)
  local packed = cmsgpack.pack({c.spent, c.at, c.rate, c.born, c.restored, c.holders})
  if c.spent + c.held == 0 then
    if c.kind == QUOTA then redis.call('HDEL', name, key) else redis.call('DEL', c.id) end
  elseif c.kind == QUOTA then
    redis.call('HSET', name, key, packed)
    redis.call('EXPIREAT', name, whole(c.expiry))
  else
    local seconds = c.kind == SLOTS and 7 * 86400 or math.min(c.spent / c.rate + 1, 3e8)
    redis.call('SET', c.id, packed, 'EX', whole(math.ceil(seconds)))
  end
end
for name, by_key in pairs(counters) do
  for key, counter in pairs(by_key) do
    if counter.changed then save(name, key, counter) end
  end
end
return table.concat(replies)
