-- The eviction policy may have changed since the lease was written.
if holds(lock, restore()) then keep_leases(redis.call('PTTL', lock)) end
return answer_write(1)
