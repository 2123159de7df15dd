-- KEYS: a member's index, the homes. ARGV: the highest score, and how many to give at most.
-- One step, so that a home which is deleted or rewritten meanwhile cannot make a full page look like the last.

local values = {}
for i, id in ipairs(redis.call('ZREVRANGEBYSCORE', KEYS[1], ARGV[1], '-inf', 'LIMIT', 0, ARGV[2])) do
  values[i] = redis.call('HGET', KEYS[2], id)
end
return values
