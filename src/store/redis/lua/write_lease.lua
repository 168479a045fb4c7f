if is_moving then return redis.error_reply('TRYAGAIN a lease cannot be changed now') end
local kind = restore()
local old, new = lease_of(token), parse_lease(args.lease)
if not (holds(lock, kind) and old and old.revision + 1 == new.revision) then return answer_write(0) end
if new.ends > micros then store(new) else vacate(kind, true) end
if new.ends < old.ends then wake_first(kind) end
return answer_write(1)
