"""`add_node(..., queue=)`: a node's tasks run on the workers of that queue.

On the run's worker, which stays the thread's only writer:

    dispatcher  orders each attempt, follows it to its end, and drops it if that is cancelled
    relay       takes what the task sends into the run's stream and log
    poller      waits for what tasks send, with one query for all

On the queue's worker:

    executor    carries out one attempt
    mirror      reads its input from the thread's log
    outbox      stands in for the run's stream and log

Between them, `mailbox` defines the rows through which everything but ids travels. The ids go by
`stepstream.runs.temporal.broker`, which only decides when some worker looks at an order.

How far the run has read a task's messages is stored in the commit of what it made of them. So
whichever worker is lost, no record is added twice and none is missed.
"""
