"""`add_node(..., queue=)`: a node's tasks run on the workers of that queue.

The engine knows how to run a task in another process (`stepstream.engine.remote`). This package
gets the task there, and its reports back.

On the run's worker, which stays the thread's only writer:

    dispatcher  orders each attempt, follows it to its end, and drops it if that is cancelled
    poller      waits for what tasks send, with one query for all

On the queue's worker:

    executor    carries out one attempt
    outbox      sends the attempt's reports

Between them, `mailbox` has the rows through which everything but ids travels. A `TaskBroker`, such
as Temporal's activities, only decides when some worker looks at an order.

How far the run has read a task's box is stored in the commit of what it made of that. So whichever
worker is lost, no record is added twice and none is missed.
"""
