"""The event engine: a discrete-event simulation of tasks that queue for servers.

Start with `engine`, which is the loop over events, and `events`, which prepares a run and turns it into a schedule.

==========================================================  ===========================================================
Modules                                                     Job
==========================================================  ===========================================================
`views`, `interface`, `booking`                             What a policy sees, and the helpers that it can call
`events`, `preparing`, `asking`                             Plain Python: the options, the arrays, the compiled policy
`engine`, `placing`, `controlling`, `capping`               The loop, the policy's four questions, and a cap on power
`books`, `fleet`, `heap`                                    The state of a run
`indexes`, `sorting`                                        Finding a server with room without a look at each
`backfilling`, `line`, `room`, `reserving`, `endings`       EASY backfilling
==========================================================  ===========================================================

Some words and names have the same meaning throughout:

- `t` is a task's number, `s` a server's, and `r` a resource's.
- A task that spans servers has equal *parts*, one on each. A *placement* is one part on its server, and `row` is its number.
- The task *on offer* is the one that the policy is being asked about.
- A server is *open* if it may take tasks. One that is asleep may be open: it then boots when a task is put on it.
- A *pool* is a set of servers that belong to the same partitions, and that all have GPUs or all have none.

Compiled code can neither make arrays here nor assign to a field of a named tuple. So each module has a `prepare` that
makes its arrays beforehand, and numbers that change are kept in an array of one record, as in ``books.progress[0].rows``.
"""
