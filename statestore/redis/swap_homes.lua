-- KEYS: the homes, the members' documents, a count of writes, the pulse.
-- ARGV, ten for each swap: id, expected nonce, the member that must be active, the premise's incarnation, era and
-- pulse version, and the new nonce, index key, time and body. An empty one stands for "none".
-- A home is stored as "nonce index-key body". Returns 1 for each swap that was made, else what is there.

local function read(kind, key)
  local version, body = string.match(redis.call('HGET', kind, key) or '0 {}', '^(%d+) (.*)')
  return cjson.decode(body), tonumber(version)
end

local members = {}
local pulse, pulse_version = read(KEYS[4], 'only')
local function holds(name, incarnation, era, least_version)
  if least_version ~= '' and ((pulse.era or '') ~= era or pulse_version < tonumber(least_version)) then
    return false
  elseif name == '' then
    return true
  end
  members[name] = members[name] or read(KEYS[2], name)
  return members[name].intent == 'active' and (members[name].incarnation or '') == incarnation
end

local results = {}
for i = 1, #ARGV, 10 do
  local id, expected, member, incarnation, era, least_version, nonce, index, time, body = unpack(ARGV, i, i + 9)
  local old = redis.call('HGET', KEYS[1], id)
  local old_nonce, old_index = string.match(old or '', '^(%S+) (%S+) ')
  if (old_nonce or '') == expected and holds(member, incarnation, era, least_version) then
    if old then
      redis.call('ZREM', old_index, id)
    end
    if body == '' then
      redis.call('HDEL', KEYS[1], id)
    else
      redis.call('HSET', KEYS[1], id, nonce .. ' ' .. index .. ' ' .. body)
      redis.call('ZADD', index, time, id)
    end
    results[#results + 1] = 1
  else
    results[#results + 1] = old or ''
  end
end

-- Even a repeat that changes nothing writes, so that WAIT then covers the write that it repeats.
-- This comes last, because a full server lets a script write only if its first write is a deletion.
redis.call('INCR', KEYS[3])
return results
