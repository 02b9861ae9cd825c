"""Throttles, which hold a call back until every limit on it has room, across all workers.

Theory of operation

Each limit has a *bucket* for each value of its `per`: one row of a table, changed by compare-and-set (`buckets`). A
call needs a *permit* from each of its buckets. A rate and a concurrency are counted alike, and differ only in when a
permit ends. A concurrency's permit ends with its call. A rate's ends one period after the latest moment at which its
request can have reached the provider, so requests cannot bunch up there, however unevenly they travel.

A worker keeps its waiting calls in a `Line` for each bucket, and only the line reads and writes the row. The row lists
each worker's oldest waiting calls, so the workers take turns in order. Every permit in the row has an expiry, later
than its call could run, which a live worker keeps moving. A killed worker's permits therefore free themselves.

A `Claim` is one delivery's use of the throttles. It waits with its delivery unacknowledged and its worker slot given
back. A call for which the worker has no room, or that is waiting when the worker stops, is delivered again by a timer.
"""
