local window, age = unpack(ARGV, 5)

aside('DEL', prefix .. 'holder:' .. token)
local kind = kind_of(lock)
local held = holds(lock, kind)
if kind == 'shared' then
  redis.call('ZREM', lock, member)
  expire_with_last_holder()
elseif held then
  redis.call('DEL', lock)
end
leave_line()
wake(first_waiter())
return (held or is_young(window, age)) and 1 or 0
