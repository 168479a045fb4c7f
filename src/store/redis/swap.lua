local old, new, lifetime = unpack(ARGV)
local current = redis.call('GET', KEYS[1]) or ''
if current ~= old then return current == new and 1 or 0 end
redis.call('SET', KEYS[1], new)
if lifetime then redis.call('PEXPIRE', KEYS[1], lifetime) end
return 1
