redis.call('DEL', lock)
wake(first_waiter())
