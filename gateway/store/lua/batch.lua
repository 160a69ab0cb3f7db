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
  for holder in pairs(counter.holders) do
    if not is_alive(holder) then counter.holders[holder], counter.changed = nil, true end
  end
  counter.at = now
end

-- Each counter is read once and written once, however many entries of the batch it is in.
local counters = {}
local function counter_of(kind, name, key, rate, expiry)
  local id = name .. ':' .. key
  local counter = counters[id]
  if counter then return counter end
  local packed = kind == QUOTA and redis.call('HGET', name, key) or
                 kind ~= QUOTA and redis.call('GET', id)
  local was = packed and cmsgpack.unpack(packed) or {0, now, rate, now, 0, {}}
  counter = {kind = kind, name = name, key = key, rate = rate, expiry = expiry,
             spent = was[1], at = was[2], born = was[4], restored = was[5], holders = was[6]}
  if kind == BUCKET then
    counter.spent = math.max(0, was[1] - was[3] * math.max(0, now - was[2]) / 1e6)
    counter.at, counter.changed = now, rate ~= was[3] or now < was[2]
  elseif math.abs(now - counter.at) > 1e6 then
    drop_dead_holders(counter)
  end
  if now < counter.born then counter.born, counter.changed = now, true end
  counters[id] = counter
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

local function used_of(counter)
  local used = counter.spent
  for _, held in pairs(counter.holders) do used = used + held end
  return used
end

local function add(counter, held, spent)
  held = held + (counter.holders[me] or 0)
  counter.holders[me] = held > 0 and held or nil
  counter.spent, counter.changed = math.max(0, counter.spent + spent), true
end

local replies, at = {struct.pack('<d', now)}, 1
local function read_entry(action)
  local kind, shadow, name, key, held, spent, ceiling, settled, as_of, rate, expiry
  kind, shadow, name, key, held, spent, ceiling, settled, as_of, rate, expiry, at =
    struct.unpack('<BBHc0Hc0ddddddd', batch, at)
  local counter = counter_of(kind, name, key, rate, expiry)
  if kind == QUOTA then restore(counter, settled, as_of) end
  if action == CHANGE then add(counter, held, spent) end
  local used = used_of(counter)
  if used > ceiling and kind ~= BUCKET then
    drop_dead_holders(counter)
    used = used_of(counter)
  end
  replies[#replies + 1] = struct.pack('<dd', used, counter.spent)
  return {counter, held, spent, used <= ceiling}, used <= ceiling or shadow == 1
end

while at <= #batch do
  local action, count
  action, count, at = struct.unpack('<BI4', batch, at)
  local entries, granted = {}, action == TAKE
  for i = 1, count do
    local entry, allows = read_entry(action)
    entries[i], granted = entry, granted and allows
  end
  for i = 1, granted and count or 0 do
    local counter, held, spent, fits = unpack(entries[i])
    if fits or counter.kind ~= BUCKET then add(counter, held, spent) end
  end
end

local function save(id, c)
  local packed = cmsgpack.pack({c.spent, c.at, c.rate, c.born, c.restored, c.holders})
  if used_of(c) == 0 then
    if c.kind == QUOTA then redis.call('HDEL', c.name, c.key) else redis.call('DEL', id) end
  elseif c.kind == QUOTA then
    redis.call('HSET', c.name, c.key, packed)
    redis.call('EXPIREAT', c.name, whole(c.expiry))
  else
    local seconds = c.kind == SLOTS and 7 * 86400 or math.min(c.spent / c.rate + 1, 3e8)
    redis.call('SET', id, packed, 'EX', whole(math.ceil(seconds)))
  end
end
for id, counter in pairs(counters) do
  if counter.changed then save(id, counter) end
end
return table.concat(replies)
